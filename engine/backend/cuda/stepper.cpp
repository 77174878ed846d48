#include "engine/backend/cuda/stepper.h"

#include <chrono>

#include "engine/base/clock.h"

namespace strata::cuda {
namespace {

using Clock = std::chrono::steady_clock;

}  // namespace

// The made-up tokens leave rubbish in sequence 0.
void Stepper::warm_up() {
  const std::array<Token, kMaxWindow> text{};
  const int context = stages_.front()->model().context();
  for (const OnGpu<Stage>& stage : stages_) stage->pool().hold(0, kMaxWindow);
  for (const Stack stack : {Stack::draft_layer, Stack::model}) {
    for (int rows = std::min(stages_.back()->decoder().most_rows(stack), context); rows > 0; --rows) {
      std::vector<backend::Row> window(rows);
      for (int row = 0; row < rows; ++row)
        window[row].text = std::span(text).first(stack == Stack::model ? row + 1 : 2);
      for (const OnGpu<Stage>& stage : stages_) stage->split() = {};
      run(stack, window, Step::warm_up);
    }
  }
  for (const OnGpu<Stage>& stage : stages_) stage->pool().truncate(0, 0);
}

void Stepper::decode(std::span<const backend::Row> window) {
  for (const OnGpu<Stage>& stage : stages_) stage->prepare(window);
  const Clock::time_point start = Clock::now();
  const auto [swap_seconds, seconds, reports] = run(Stack::model, window, Step::real);
  const double all_seconds = seconds_since(start);
  for (size_t i = 0; i < stages_.size(); ++i) {
    const OnGpu<Stage>& stage = stages_[i];
    const double idle_bytes =
        stage->split().idle_link_bytes(all_seconds, reports.empty() ? backend::Effort{} : reports[i].link);
    stage->residency().end_step(all_seconds);
    stage->residency().allow_swaps(idle_bytes);
    stage->split().count_step();
  }

  ++times_.steps;
  (reports.empty() ? times_.cpu_wait_seconds : times_.gpu_seconds) += seconds;
  for (const StepReport& report : reports) {
    times_.gpu_seconds -= report.cpu_wait_seconds + report.link_wait_seconds + report.disk_wait_seconds;
    times_.cpu_wait_seconds += report.cpu_wait_seconds;
    times_.pcie_wait_seconds += report.link_wait_seconds;
    times_.disk_wait_seconds += report.disk_wait_seconds;
  }
  times_.swap_seconds += swap_seconds;
  times_.host_seconds += all_seconds - swap_seconds - seconds;
}

void Stepper::draft(std::span<const backend::Row> window) {
  stages_.back()->prepare(window);
  run(Stack::draft_layer, window, Step::real);
}

// A later stage plans its swaps while the earlier ones run.
Stepper::Timing Stepper::run(Stack stack, std::span<const backend::Row> window, Step step) {
  const Stages stages = stack == Stack::model ? stages_ : stages_.last(1);
  const bool adapts = stack == Stack::model && step == Step::real;
  const Clock::time_point start = Clock::now();
  if (adapts) stages.front()->residency().begin_step();
  Timing timing{.swap_seconds = seconds_since(start)};

  backend::ReadFailures failures;
  server_.begin_step(step);
  for (const OnGpu<Stage>& stage : stages) {
    if (adapts && &stage != stages.data()) stage->residency().begin_step();
    failures.add(stage->decoder().launch(stack, window, stage->division(), step));
  }
  for (const OnGpu<Stage>& stage : stages) {
    if (adapts) stage->residency().while_stepping();
  }
  for (const OnGpu<Stage>& stage : stages) stage->decoder().await();
  bool repeated = false;
  for (const OnGpu<Stage>& stage : stages) repeated |= stage->decoder().repeat_if_stalled(server_);
  timing.seconds = seconds_since(start) - timing.swap_seconds;
  repeated_steps_ += repeated ? 1 : 0;

  const std::vector<backend::ServerReport> by_stage = server_.end_step();
  for (const OnGpu<Stage>& stage : stages) {
    const backend::ServerReport& served = by_stage[&stage - stages_.data()];
    if (!repeated) {  // Its times would say nothing of how fast the link and the pool are.
      const StepReport& report = timing.reports.emplace_back(stage->decoder().report(served));
      stage->split().observe(report.link, report.cpu);
    }
    if (step == Step::real) stage->decoder().deliver(window, served);
    failures.add(served.failures);
  }
  failures.throw_if_any(window);
  return timing;
}

}  // namespace strata::cuda
