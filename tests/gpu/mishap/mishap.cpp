// Preloaded into stratad, this gives it a real fault of the GPU. It reads the name of a kernel from the pipe
// $MISHAP_PIPE, and launches that in the daemon's own CUDA context.
#include <cuda.h>

#include <cstdio>
#include <cstdlib>
#include <fstream>
#include <string>
#include <thread>

namespace {

// `crash` leaves a sticky error. `stall` keeps every other kernel off the GPU for ten seconds.
constexpr const char* kKernels = R"(
.version 7.0
.target sm_75
.address_size 64
.entry crash() { trap; }
.entry stall() {
  .reg .u64 %now, %end;
  .reg .pred %early;
  mov.u64 %end, %globaltimer;
  add.u64 %end, %end, 10000000000;
again:
  mov.u64 %now, %globaltimer;
  setp.lt.u64 %early, %now, %end;
  @%early bra again;
}
)";

void check(CUresult status) {
  if (status == CUDA_SUCCESS) return;
  std::fprintf(stderr, "the mishap did not happen: CUDA error %d\n", status);
  std::abort();
}

void launch(const std::string& name) {
  constexpr int kThreads = 512;
  CUcontext context = nullptr;
  check(cuDevicePrimaryCtxRetain(&context, 0));
  check(cuCtxSetCurrent(context));
  CUmodule module = nullptr;
  check(cuModuleLoadData(&module, kKernels));
  CUfunction kernel = nullptr;
  check(cuModuleGetFunction(&kernel, module, name.c_str()));
  int multiprocessors = 0;
  check(cuDeviceGetAttribute(&multiprocessors, CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT, 0));
  int each = 0;
  check(cuOccupancyMaxActiveBlocksPerMultiprocessor(&each, kernel, kThreads, 0));
  const int blocks = name == "stall" ? multiprocessors * each : 1;
  check(cuLaunchKernel(kernel, blocks, 1, 1, kThreads, 1, 1, 0, nullptr, nullptr, nullptr));
}

[[gnu::constructor]] void lie_in_wait() {
  std::thread([pipe = std::string(std::getenv("MISHAP_PIPE"))] {
    if (std::string name; std::ifstream(pipe) >> name) launch(name);
  }).detach();
}

}  // namespace
