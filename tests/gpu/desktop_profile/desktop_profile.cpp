// Linked into a program, this makes a large machine look like a desktop: an RTX 40 card with 48
// multiprocessors, and 8 cores with AVX2. The linker sends the program's calls here (ld --wrap).
//
// The GPU's part is a green context, which changes nothing outside the process. VRAM and the link keep their
// speed, so a real card of that size is slower.
#include <cuda_runtime_api.h>
#include <sched.h>

#include <algorithm>
#include <mutex>

#include "engine/backend/cuda/driver.h"
#include "engine/backend/cuda/runtime.h"
#include "kernels/cpu/kernels.h"

namespace strata::cuda {
namespace {

constexpr int kCores = 8;
constexpr int kMultiprocessors = 48;
constexpr int kSharedBytes = 100 * 1024;

[[gnu::constructor]] void keep_first_cores() {
  cpu_set_t cpus;
  sched_getaffinity(0, sizeof cpus, &cpus);
  for (int cpu = CPU_SETSIZE - 1; CPU_COUNT(&cpus) > kCores; --cpu) CPU_CLR(cpu, &cpus);
  sched_setaffinity(0, sizeof cpus, &cpus);
}

#define DRIVER(name, version, ...)                                                                       \
  check(static_cast<cudaError_t>(driver_function<PFN_##name##_v##version, version>(#name)(__VA_ARGS__)), \
        "call " #name)

// It lasts as long as the runtime's context.
std::mutex green_mutex;
CUgreenCtx green_context = nullptr;
int carveout_percent = 100;

CUgreenCtx make_green_context(int ordinal) {
  CUdevResource all;
  CUdevResource part;
  CUdevResourceDesc description = nullptr;
  CUgreenCtx context = nullptr;
  unsigned parts = 1;
  DRIVER(cuDeviceGetDevResource, 12040, ordinal, &all, CU_DEV_RESOURCE_TYPE_SM);
  DRIVER(cuDevSmResourceSplitByCount, 12040, &part, &parts, &all, nullptr, 0, kMultiprocessors);
  DRIVER(cuDevResourceGenerateDesc, 12040, &description, &part, 1);
  DRIVER(cuGreenCtxCreate, 12040, &context, description, ordinal, CU_GREEN_CTX_DEFAULT_STREAM);
  return context;
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming): the linker sets these names.
extern "C" {

decltype(cudaDeviceReset) __real_cudaDeviceReset;
decltype(cudaGetDeviceProperties) __real_cudaGetDeviceProperties;
decltype(cudaLaunchKernelExC) __real_cudaLaunchKernelExC;

cudaError_t __wrap_cudaStreamCreateWithFlags(cudaStream_t* stream, unsigned flags) {
  const std::lock_guard lock(green_mutex);
  if (int ordinal = 0; green_context == nullptr && cudaGetDevice(&ordinal) == cudaSuccess)
    green_context = make_green_context(ordinal);
  DRIVER(cuGreenCtxStreamCreate, 12050, stream, green_context, flags, 0);
  return cudaSuccess;
}

cudaError_t __wrap_cudaDeviceReset() {
  const std::lock_guard lock(green_mutex);
  if (green_context != nullptr)
    driver_function<PFN_cuGreenCtxDestroy_v12040, 12040>("cuGreenCtxDestroy")(green_context);
  green_context = nullptr;
  return __real_cudaDeviceReset();
}

cudaError_t __wrap_cudaGetDeviceProperties(cudaDeviceProp* properties, int ordinal) {
  const cudaError_t status = __real_cudaGetDeviceProperties(properties, ordinal);
  carveout_percent = 100 * kSharedBytes / std::max<int>(kSharedBytes, properties->sharedMemPerMultiprocessor);
  properties->multiProcessorCount = kMultiprocessors;
  properties->sharedMemPerMultiprocessor = kSharedBytes;
  properties->major = 8;
  properties->minor = 9;
  return status;
}

cudaError_t __wrap_cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* kernel,
                                       void** arguments) {
  cudaFuncSetAttribute(kernel, cudaFuncAttributePreferredSharedMemoryCarveout, carveout_percent);
  return __real_cudaLaunchKernelExC(config, kernel, arguments);
}

cpu::Isa __wrap__ZN6strata3cpu8best_isaEv() { return cpu::Isa::avx2; }
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming)

}  // namespace strata::cuda
