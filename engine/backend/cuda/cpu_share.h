// The CPU's part of a short chunk's misses: it hands their rows to the CPU expert server, and the results
// back to the GPU.
#pragma once

#include "engine/backend/cuda/activations.h"
#include "engine/backend/cuda/device_model.h"
#include "engine/backend/expert_cache/miss_queue.h"
#include "engine/backend/workers/cpu_expert_server.h"

namespace strata::cuda {

class CpuShare {
 public:
  // The arguments must outlive it.
  CpuShare(const DeviceModel& model, const LaunchContext& launch, const backend::RamCache& ram,
           backend::CpuExpertServer& server)
      : model_(model), launch_(launch), ram_(ram), server_(server), rows_(model.shape().width) {}

  // A layer's choices, as Choices::sort leaves them. The last two are on the GPU.
  struct Sorted {
    int layer;
    std::span<const int> order;
    std::span<const int> starts;
    const int* inputs;
    const int* outputs;
  };

  // A Layer's queue must be empty unless this has succeeded. It fails while another card has the CPU.
  [[nodiscard]] std::unique_lock<std::mutex> try_lock() const { return server_.try_lock(); }

  // The queue has entries of the order, which are in RAM and have up to kMostChunkRows choices in all.
  class Layer {
   public:
    // Enqueues the copy of their inputs.
    Layer(CpuShare& owner, const Sorted& sorted, const Activations& activations, backend::MissQueue& queue);
    Layer(const Layer&) = delete;
    ~Layer();

    // Waits for that copy, and lets the CPU take from the queue.
    void start();
    // Waits for the CPU, and enqueues the copy of its results. Returns their number.
    int finish();

   private:
    CpuShare& owner_;
    Sorted sorted_;
    const Activations& activations_;
    backend::MissQueue& queue_;
    backend::Range offered_;
    std::vector<backend::ExpertTask> tasks_;  // as `offered_`
  };

 private:
  struct Rows {
    Rows(Arena& arena, size_t width)
        : inputs(arena.take<float>(backend::CpuExpertServer::kMostChunkRows * width)),
          outputs(arena.take<float>(backend::CpuExpertServer::kMostChunkRows * width)) {}

    float* inputs;
    float* outputs;
  };

  const DeviceModel& model_;
  const LaunchContext& launch_;
  const backend::RamCache& ram_;
  backend::CpuExpertServer& server_;
  Mapped<Rows> rows_;
  Event copied_ = make_event();
};

}  // namespace strata::cuda
