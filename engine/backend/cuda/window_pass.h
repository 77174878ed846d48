// The forward pass for a decode window, with the kernels that are made for a few rows.
#pragma once

#include "engine/backend/cuda/head.h"
#include "engine/backend/cuda/pass.h"
#include "engine/backend/cuda/slab_memory.h"
#include "engine/backend/cuda/step_buffers.h"
#include "engine/backend/workers/cpu_expert_server.h"
#include "kernels/cuda/host_wait.h"

namespace strata::cuda {

class WindowPass final : public Pass {
 public:
  struct Context {
    const DeviceModel& model;
    const Head* head;  // null on a card before the last
    const SlabMemory& slabs;
    const backend::ExpertSizes& sizes;
    const DeviceBuffers& device;
    const HostBuffers& host;
  };

  // For a step that has stalled. The host then waits for each of the CPU's answers itself, so the GPU cannot
  // stall again, and the recurrent states that have moved on are left alone.
  struct Repetition {
    const backend::CpuExpertServer& server;
    uint32_t stalled;  // as the first run left it
  };

  WindowPass(const Context& context, int rows, const Repetition* repetition);

  void read_out(const Matrix& output) override {
    in_.head->enqueue(output, input(), rows_,
                      drafting_ ? &in_.device.inputs.header->unlikely_tokens : nullptr);
  }

 private:
  [[nodiscard]] Operand operand(float* values) const override {
    return {.values = values, .quantized = at_.quantized};
  }

  void project(std::initializer_list<Projection> projections, const Operand& input) override;
  void mix(const HyperConnection& connection, const Operand& normed) override;
  void await_ngrams(const model::Layer& layer) override;
  Operand run_deltanet(const model::Layer& layer, const DeltaNetInputs& inputs) override;
  [[nodiscard]] Strided shared_inner() const override;
  void route(const model::Layer& layer, const Router& router) override;
  void run_experts(const model::Layer& layer, const Router& router) override;

  [[nodiscard]] HostWait wait_after(int mixers) const;

  Context in_;
  const Repetition* repetition_;
};

}  // namespace strata::cuda
