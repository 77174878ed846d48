// Owners for the CUDA runtime's handles, and its errors as exceptions.
#pragma once

#include <cuda_runtime_api.h>

#include <functional>
#include <memory>
#include <string_view>

#include "engine/base/arena.h"

namespace strata::cuda {

// Throws an Error if memory has run out, and DeviceFault for any other failure. `action` follows "cannot".
void check(cudaError_t status, std::string_view action);

template <auto kRelease>
struct Release {
  void operator()(auto* handle) const noexcept { kRelease(handle); }
};

using DeviceMemory = std::unique_ptr<uint8_t, Release<cudaFree>>;
using MappedMemory =
    std::unique_ptr<uint8_t, Release<cudaFreeHost>>;  // has one address for the CPU and all GPUs
using Pinning = std::unique_ptr<uint8_t, Release<cudaHostUnregister>>;
using Stream = std::unique_ptr<CUstream_st, Release<cudaStreamDestroy>>;
using Event = std::unique_ptr<CUevent_st, Release<cudaEventDestroy>>;
using Graph = std::unique_ptr<CUgraphExec_st, Release<cudaGraphExecDestroy>>;

// Both are zeroed.
DeviceMemory allocate_device(size_t bytes);
MappedMemory allocate_mapped(size_t bytes);

Stream make_stream();
Event make_event(unsigned flags = 0);

// Records what `enqueue` puts on the stream.
Graph capture(cudaStream_t stream, const std::function<void()>& enqueue);

// These spin until the work is done. They throw DeviceFault if a launch failed or the GPU stalls.
void finish(cudaStream_t stream);
void finish(cudaEvent_t event);
// For a thread that shares its CPU. The event must have been made with cudaEventBlockingSync.
void sleep_until(cudaEvent_t event);

// Between RAM and VRAM, either way. With RAM that is not pinned it waits for the stream and for most of the
// copy.
void start_copy(void* to, const void* from, size_t bytes, cudaStream_t stream);

// `await` makes a stream's later work wait for what came before the event's last `record`.
void record(cudaEvent_t event, cudaStream_t stream);
void await(cudaStream_t stream, cudaEvent_t event);

// The bytes that `Layout(arena, arguments...)` takes from its arena.
template <class Layout, class... Arguments>
size_t bytes_of_layout(const Arguments&... arguments) {
  Arena arena;
  [[maybe_unused]] const Layout measured(arena, arguments...);
  return arena.used_bytes();
}

// Arrays, and the memory that they lie in.
template <class Layout, class Memory, Memory (*kAllocate)(size_t)>
class Allocated : public Layout {
 public:
  template <class... Arguments>
  explicit Allocated(const Arguments&... arguments)
      : Allocated(Owned{kAllocate(bytes_of_layout<Layout>(arguments...))}, arguments...) {}

 private:
  struct Owned {
    Memory memory;
    Arena arena{memory.get()};
  };

  template <class... Arguments>
  explicit Allocated(Owned&& owned, const Arguments&... arguments)
      : Layout(owned.arena, arguments...), memory_(std::move(owned.memory)) {}

  Memory memory_;
};

template <class Layout>
using OnDevice = Allocated<Layout, DeviceMemory, allocate_device>;

template <class Layout>
using Mapped = Allocated<Layout, MappedMemory, allocate_mapped>;

}  // namespace strata::cuda
