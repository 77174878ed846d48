// One GPU with its context started, and the stream that the model runs on.
#pragma once

#include <string>
#include <utility>

#include "engine/backend/cuda/runtime.h"
#include "kernels/cuda/launch_context.h"

namespace strata::cuda {

// Throws a GpuError if that GPU cannot be used. This starts CUDA.
void require_gpu(int ordinal);

// For host callbacks: lets `stratactl threads` recognise the thread that runs them.
void name_callback_thread();

class Gpu {
 public:
  // Makes it the calling thread's GPU. `cuda_obstacle` must have found none. The context, and with it the
  // process's hold on the card, ends with the last Gpu of this ordinal.
  explicit Gpu(int ordinal);
  Gpu(Gpu&&) noexcept = default;
  ~Gpu() { make_current(); }

  // Most calls of CUDA go to the calling thread's GPU. If this fails, so does the next.
  void make_current() const noexcept { cudaSetDevice(ordinal_); }

  // CUDA starts the thread that runs host callbacks when the first one is queued, and that thread inherits
  // the caller's CPU mask. So call this under the housekeeping mask: on the core of the spinning decode
  // thread, each callback would wait for a time slice.
  void warm_callback_worker() const;

  // From pinned RAM to the GPU, in bytes a second.
  [[nodiscard]] double measure_link() const;
  // The same for reading VRAM, from the card's specification.
  [[nodiscard]] double vram_speed() const;

  [[nodiscard]] int ordinal() const { return ordinal_; }
  [[nodiscard]] const std::string& name() const { return name_; }
  [[nodiscard]] int compute_capability() const { return compute_capability_; }  // as in 86
  [[nodiscard]] const LaunchContext& launch() const { return launch_; }
  [[nodiscard]] cudaStream_t stream() const { return launch_.stream; }

  // The VRAM that CUDA took for itself, and what the card had left then.
  [[nodiscard]] uint64_t context_bytes() const { return context_bytes_; }
  [[nodiscard]] uint64_t free_bytes() const { return free_bytes_; }

 private:
  struct Context;

  std::shared_ptr<Context> context_;  // First, so that it goes last.
  int ordinal_;
  std::string name_;
  int compute_capability_ = 0;
  Stream stream_;
  DeviceMemory codebooks_;
  LaunchContext launch_;
  uint64_t context_bytes_ = 0;
  uint64_t free_bytes_ = 0;
};

// An object that works on one GPU. Every way to reach it makes that the calling thread's GPU, so no call of
// CUDA can go to another card.
template <class T>
class OnGpu {
 public:
  // Makes T(gpu, arguments...). `gpu` must outlive it.
  explicit OnGpu(const Gpu& gpu, auto&&... arguments) : gpu_(gpu) {
    gpu.make_current();
    object_ = std::make_unique<T>(gpu, std::forward<decltype(arguments)>(arguments)...);
  }
  OnGpu(OnGpu&&) noexcept = default;
  ~OnGpu() { gpu_.make_current(); }

  T* operator->() const {
    gpu_.make_current();
    return object_.get();
  }

 private:
  const Gpu& gpu_;
  std::unique_ptr<T> object_;
};

}  // namespace strata::cuda
