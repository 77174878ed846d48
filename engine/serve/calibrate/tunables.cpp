#include "engine/serve/calibrate/tunables.h"

#include <fmt/core.h>

#include <algorithm>
#include <cmath>

namespace strata::serve {
namespace {

// The adapt-decay whose memory, 1 / (1 - decay) rounds, is `factor` times the default's.
std::string decay_for_memory(double factor) {
  return fmt::format("{:.4g}", std::max(0.0, 1 - (1 - backend::Placement{}.adapt_decay) / factor));
}

}  // namespace

std::vector<Tunable> tunables_for(const backend::BackendStatus& backend, const settings::Settings& settings) {
  std::vector<Tunable> tunables;
  const auto add = [&](const char* setting, Workload workload, const std::vector<std::string>& values,
                       const std::string& in_force = {}) {
    Tunable tunable{setting, workload, in_force.empty() ? settings.value(setting) : in_force};
    for (const std::string& value : values) {
      if (value != tunable.value && std::ranges::count(tunable.candidates, value) == 0)
        tunable.candidates.push_back(value);
    }
    if (!tunable.candidates.empty()) tunables.push_back(std::move(tunable));
  };
  using std::to_string;
  const bool has_gpu = backend.has_gpu();
  const bool misses = backend.resident_experts < backend.experts || !has_gpu;
  const backend::Placement& placement = settings.backend.placement;
  const bool adapts =
      misses && backend.resident_experts > 0 && placement.adapt_every > 0 && placement.adapt_swaps > 0;
  const int workers = backend.most_pool_workers;
  const backend::Placement usual;

  // Each list has the default, so that a later calibration can go back to it.
  if (has_gpu && misses) add("pcie-frac", Workload::steps, {"auto", "0.25", "0.5", "0.75", "1"});
  if (misses && workers > 0) {
    const int fewest = has_gpu ? 1 : 0;  // With a GPU, no workers is the same as pcie-frac 1.
    add("pool-workers", Workload::steps,
        {to_string(workers), to_string(std::max(fewest, workers * 3 / 4)),
         to_string(std::max(fewest, workers / 2))},
        placement.pool_workers ? "" : to_string(workers));
  }
  if (adapts) add("adapt-overlap", Workload::steps, {"auto", "on", "off"});
  if (backend.fused_prefill.on)
    add("pf-prefetch-one", Workload::prompts, {"on", "off"}, backend.prefetch_one.on ? "on" : "off");
  if (adapts) {
    add("adapt-swaps", Workload::settled_steps,
        {to_string(usual.adapt_swaps), to_string(usual.adapt_swaps / 4), to_string(usual.adapt_swaps * 3)});
    add("adapt-decay", Workload::settled_steps,
        {decay_for_memory(1), decay_for_memory(4), decay_for_memory(0.25)});
    add("adapt-every", Workload::settled_steps,
        {to_string(usual.adapt_every), to_string(usual.adapt_every * 4)});
  }
  return tunables;
}

}  // namespace strata::serve
