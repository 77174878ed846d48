// Runs a decode step through all the stages, and keeps count of its time. The host launches every stage's
// graph at the start, and has no part in handing the residual on.
#pragma once

#include "engine/backend/cuda/stage.h"

namespace strata::cuda {

class Stepper {
 public:
  // Both must outlive it.
  Stepper(Stages stages, backend::CpuExpertServer& server) : stages_(stages), server_(server) {}

  // Runs every graph once. The caches are still empty, so this also probes the links and the pool.
  void warm_up();

  // See Backend.
  void decode(std::span<const backend::Row> window);
  void draft(std::span<const backend::Row> window);

  [[nodiscard]] const backend::StepTimes& times() const { return times_; }
  [[nodiscard]] uint64_t repeated_steps() const { return repeated_steps_; }

 private:
  using Step = backend::CpuExpertServer::Step;

  struct Timing {
    double swap_seconds = 0;          // before the first launch
    double seconds = 0;               // from then to the end
    std::vector<StepReport> reports;  // by stage; empty if the step ran twice
  };

  Timing run(Stack stack, std::span<const backend::Row> window, Step step);

  Stages stages_;
  backend::CpuExpertServer& server_;
  backend::StepTimes times_;
  uint64_t repeated_steps_ = 0;
};

}  // namespace strata::cuda
