// Makes one GPU look like three cards, and fails the running test if a call of CUDA mixes them up. The linker
// sends the program's calls here (ld --wrap).
//
// Every stream, event, graph and range of VRAM belongs to the card that the calling thread had chosen when it
// was made, and may be used only while a thread has chosen that card. Only a wait may name another card's
// event.
#include <cuda.h>
#include <cuda_runtime_api.h>
#include <gtest/gtest.h>

#include <bit>
#include <map>
#include <mutex>
#include <string_view>
#include <utility>

namespace {

constexpr int kCards = 3;

thread_local int current = -1;  // until the thread chooses one

struct Owned {
  size_t bytes;
  int card;
};

// Handles and VRAM are kept apart, since a destroyed handle's address may become that of an array in RAM.
class Owners {
 public:
  void add(const void* start, size_t bytes = 1) {
    EXPECT_GE(current, 0) << "a thread has not chosen its card";
    const std::lock_guard lock(mutex_);
    by_start_[reinterpret_cast<uintptr_t>(start)] = {bytes, current};
  }

  void remove(const void* start) {
    const std::lock_guard lock(mutex_);
    by_start_.erase(reinterpret_cast<uintptr_t>(start));
  }

  void expect_current(const char* call, std::initializer_list<const void*> things) {
    const std::lock_guard lock(mutex_);
    for (const void* thing : things) {
      const auto address = reinterpret_cast<uintptr_t>(thing);
      auto found = by_start_.upper_bound(address);
      if (found == by_start_.begin()) continue;
      const auto& [start, owned] = *--found;
      if (address - start < owned.bytes && owned.card != current)
        ADD_FAILURE() << call << " uses card " << owned.card << " while the thread has chosen " << current;
    }
  }

 private:
  std::mutex mutex_;
  std::map<uintptr_t, Owned> by_start_;
};

Owners handles;
Owners vram;

decltype(&cuMemCreate) real_create;
decltype(&cuMemSetAccess) real_set_access;
decltype(&cuMemUnmap) real_unmap;

CUresult create(CUmemGenericAllocationHandle* memory, size_t bytes, const CUmemAllocationProp* kind,
                unsigned long long flags) {
  CUmemAllocationProp real = *kind;
  EXPECT_EQ(std::exchange(real.location.id, 0), current);
  return real_create(memory, bytes, &real, flags);
}

CUresult set_access(CUdeviceptr start, size_t bytes, const CUmemAccessDesc* access, size_t count) {
  CUmemAccessDesc real = *access;
  EXPECT_EQ(std::exchange(real.location.id, 0), current);
  vram.add(std::bit_cast<void*>(start), bytes);
  return real_set_access(start, bytes, &real, count);
}

CUresult unmap(CUdeviceptr start, size_t bytes) {
  vram.remove(std::bit_cast<void*>(start));
  return real_unmap(start, bytes);
}

template <class Function>
void intercept(void** found, Function& real, Function ours) {
  real = reinterpret_cast<Function>(std::exchange(*found, reinterpret_cast<void*>(ours)));
}

}  // namespace

// NOLINTBEGIN(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)
#define WRAP(name, ...)                    \
  extern "C" decltype(name) __real_##name; \
  extern "C" cudaError_t __wrap_##name(__VA_ARGS__)

WRAP(cudaGetDeviceCount, int* count) {
  const cudaError_t status = __real_cudaGetDeviceCount(count);
  *count = kCards;
  return status;
}

WRAP(cudaSetDevice, int card) {
  current = card;
  return __real_cudaSetDevice(0);
}

WRAP(cudaDeviceReset) { return current == 0 ? __real_cudaDeviceReset() : cudaSuccess; }

WRAP(cudaGetDeviceProperties, cudaDeviceProp* properties, int /*card*/) {
  return __real_cudaGetDeviceProperties(properties, 0);
}

WRAP(cudaDeviceGetAttribute, int* value, cudaDeviceAttr attribute, int /*card*/) {
  return __real_cudaDeviceGetAttribute(value, attribute, 0);
}

WRAP(cudaGetDriverEntryPointByVersion, const char* symbol, void** found, unsigned version,
     unsigned long long flags, cudaDriverEntryPointQueryResult* result) {
  const cudaError_t status = __real_cudaGetDriverEntryPointByVersion(symbol, found, version, flags, result);
  const std::string_view name = symbol;
  if (name == "cuMemCreate") intercept(found, real_create, create);
  if (name == "cuMemSetAccess") intercept(found, real_set_access, set_access);
  if (name == "cuMemUnmap") intercept(found, real_unmap, unmap);
  return status;
}

WRAP(cudaStreamCreateWithFlags, cudaStream_t* stream, unsigned flags) {
  const cudaError_t status = __real_cudaStreamCreateWithFlags(stream, flags);
  handles.add(*stream);
  return status;
}

WRAP(cudaEventCreateWithFlags, cudaEvent_t* event, unsigned flags) {
  const cudaError_t status = __real_cudaEventCreateWithFlags(event, flags);
  handles.add(*event);
  return status;
}

WRAP(cudaGraphInstantiate, cudaGraphExec_t* graph, cudaGraph_t recorded, unsigned long long flags) {
  const cudaError_t status = __real_cudaGraphInstantiate(graph, recorded, flags);
  handles.add(*graph);
  return status;
}

WRAP(cudaMalloc, void** memory, size_t bytes) {
  const cudaError_t status = __real_cudaMalloc(memory, bytes);
  vram.add(*memory, bytes);
  return status;
}

WRAP(cudaFree, void* memory) {
  vram.expect_current("cudaFree", {memory});
  vram.remove(memory);
  return __real_cudaFree(memory);
}

WRAP(cudaLaunchKernelExC, const cudaLaunchConfig_t* config, const void* kernel, void** arguments) {
  handles.expect_current("a kernel's launch", {config->stream});
  return __real_cudaLaunchKernelExC(config, kernel, arguments);
}

WRAP(cudaGraphLaunch, cudaGraphExec_t graph, cudaStream_t stream) {
  handles.expect_current("cudaGraphLaunch", {graph, stream});
  return __real_cudaGraphLaunch(graph, stream);
}

WRAP(cudaEventRecord, cudaEvent_t event, cudaStream_t stream) {
  handles.expect_current("cudaEventRecord", {event, stream});
  return __real_cudaEventRecord(event, stream);
}

WRAP(cudaStreamWaitEvent, cudaStream_t stream, cudaEvent_t event, unsigned flags) {
  handles.expect_current("cudaStreamWaitEvent", {stream});
  return __real_cudaStreamWaitEvent(stream, event, flags);
}

WRAP(cudaStreamQuery, cudaStream_t stream) {
  handles.expect_current("cudaStreamQuery", {stream});
  return __real_cudaStreamQuery(stream);
}

WRAP(cudaLaunchHostFunc, cudaStream_t stream, cudaHostFn_t function, void* data) {
  handles.expect_current("cudaLaunchHostFunc", {stream});
  return __real_cudaLaunchHostFunc(stream, function, data);
}

WRAP(cudaMemcpyAsync, void* to, const void* from, size_t bytes, cudaMemcpyKind kind, cudaStream_t stream) {
  vram.expect_current("cudaMemcpyAsync", {to, from});
  handles.expect_current("cudaMemcpyAsync", {stream});
  return __real_cudaMemcpyAsync(to, from, bytes, kind, stream);
}

WRAP(cudaMemsetAsync, void* to, int value, size_t bytes, cudaStream_t stream) {
  vram.expect_current("cudaMemsetAsync", {to});
  handles.expect_current("cudaMemsetAsync", {stream});
  return __real_cudaMemsetAsync(to, value, bytes, stream);
}
// NOLINTEND(bugprone-reserved-identifier, readability-identifier-naming, bugprone-macro-parentheses)
