#include "engine/backend/cuda/runtime.h"

#include <algorithm>
#include <chrono>
#include <cstring>
#include <thread>

#include "engine/base/error.h"
#include "engine/base/platform/gpu_error.h"
#include "engine/base/platform/running_time.h"
#include "engine/base/units.h"

namespace strata::cuda {

namespace {

void spin_on(const auto& query) {
  constexpr auto kTimeout = std::chrono::seconds(120);
  check(cudaGetLastError(), "launch a kernel");
  RunningTime waited;
  cudaError_t status = query();
  for (; status == cudaErrorNotReady; status = query()) {
    if (waited.elapsed() > kTimeout)
      throw DeviceFault("the GPU has not finished its work after {} s", kTimeout.count());
    std::this_thread::yield();  // On one CPU the CPU expert server needs it.
  }
  check(status, "finish the GPU's work");
}

}  // namespace

void check(cudaError_t status, std::string_view action) {
  if (status == cudaSuccess) return;
  cudaGetLastError();  // Or the next check would report it again.
  if (status == cudaErrorMemoryAllocation) {
    throw GpuError(GpuError::Cause::out_of_memory,
                   "cannot {}: out of memory; close other programs that use the GPU, or lower vram-budget",
                   action);
  }
  throw DeviceFault("cannot {}: {} (CUDA error {})", action, cudaGetErrorString(status),
                    static_cast<int>(status));
}

DeviceMemory allocate_device(size_t bytes) {
  void* address = nullptr;
  check(cudaMalloc(&address, std::max<size_t>(bytes, 1)),
        fmt::format("allocate {} of VRAM", format_bytes(bytes)));
  DeviceMemory memory(static_cast<uint8_t*>(address));
  check(cudaMemset(address, 0, bytes), "clear VRAM");
  check(cudaStreamSynchronize(nullptr), "clear VRAM");
  return memory;
}

MappedMemory allocate_mapped(size_t bytes) {
  void* address = nullptr;
  check(cudaHostAlloc(&address, std::max<size_t>(bytes, 1), cudaHostAllocMapped | cudaHostAllocPortable),
        fmt::format("allocate {} of pinned RAM", format_bytes(bytes)));
  std::memset(address, 0, bytes);
  return MappedMemory(static_cast<uint8_t*>(address));
}

Stream make_stream() {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking), "create a stream");
  return Stream(stream);
}

Event make_event(unsigned flags) {
  cudaEvent_t event = nullptr;
  check(cudaEventCreateWithFlags(&event, flags | cudaEventDisableTiming), "create an event");
  return Event(event);
}

Graph capture(cudaStream_t stream, const std::function<void()>& enqueue) {
  // The default mode would forbid calls such as cudaMalloc in every thread.
  check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal), "start capturing a step");
  enqueue();
  const cudaError_t launched = cudaGetLastError();
  cudaGraph_t recorded = nullptr;
  const cudaError_t ended = cudaStreamEndCapture(stream, &recorded);
  const std::unique_ptr<CUgraph_st, Release<cudaGraphDestroy>> owner(recorded);
  check(launched != cudaSuccess ? launched : ended, "capture a step");
  cudaGraphExec_t graph = nullptr;
  check(cudaGraphInstantiate(&graph, recorded), "instantiate a step's graph");
  return Graph(graph);
}

void finish(cudaStream_t stream) {
  spin_on([&] { return cudaStreamQuery(stream); });
}
void finish(cudaEvent_t event) {
  spin_on([&] { return cudaEventQuery(event); });
}
void sleep_until(cudaEvent_t event) { check(cudaEventSynchronize(event), "finish the GPU's work"); }
void start_copy(void* to, const void* from, size_t bytes, cudaStream_t stream) {
  check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, stream), "copy between RAM and the GPU");
}
void record(cudaEvent_t event, cudaStream_t stream) {
  check(cudaEventRecord(event, stream), "record an event");
}
void await(cudaStream_t stream, cudaEvent_t event) {
  check(cudaStreamWaitEvent(stream, event), "wait for an event");
}

}  // namespace strata::cuda
