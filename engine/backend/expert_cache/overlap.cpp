#include "engine/backend/expert_cache/overlap.h"

#include <algorithm>
#include <cmath>

#include "engine/base/log.h"
#include "kernels/portable.h"

namespace strata::backend {
namespace {

// Short, so that both arms of a pair see the same stretch of text.
constexpr int kArmSteps = 8;
// Steps differ by a fifth with their misses. This many pairs resolve a difference of about 2%.
constexpr size_t kMostPairs = 64;

}  // namespace

void OverlapChoice::reconsider(std::optional<bool> setting, const Conditions& conditions) {
  if (conditions != conditions_) trial_ = {};
  conditions_ = conditions;
  arm_steps_ = 0;

  if (setting == false) return decide(Decision::from_setting(false));
  if (conditions.slots >= conditions.experts) return decide({false, "everything is resident"});
  if (conditions.slots == 0 || conditions.adapt_every == 0 || conditions.adapt_swaps == 0) {
    return decide({false, "the settings allow no swaps"});
  }
  if (setting == true) return decide(Decision::from_setting(true));
  if (trial_.verdict) return decide(*trial_.verdict);
  arm_steps_ = round_up(kArmSteps, conditions.adapt_every);
  decide({true, "being measured against off"});
}

bool OverlapChoice::overlaps() const {
  return arm_steps_ > 0 ? (trial_.steps / arm_steps_ + 1) / 2 % 2 == 0 : decision_.on;
}

void OverlapChoice::observe(double step_seconds) {
  if (arm_steps_ == 0) return;
  auto& [steps, pair_seconds, ratios, verdict] = trial_;
  pair_seconds[overlaps() ? 1 : 0] += step_seconds;
  if (++steps % (2 * arm_steps_) != 0) return;
  ratios.push_back(pair_seconds[1] / pair_seconds[0]);
  pair_seconds[0] = pair_seconds[1] = 0;

  // A sign test, which a stalled step cannot sway: stop early once one side leads by three deviations.
  const auto pairs = static_cast<double>(ratios.size());
  const auto wins =
      static_cast<double>(std::ranges::count_if(ratios, [](double ratio) { return ratio < 1; }));
  if (ratios.size() == kMostPairs || std::abs(2 * wins - pairs) > 3 * std::sqrt(pairs)) conclude();
}

void OverlapChoice::conclude() {
  std::ranges::sort(trial_.ratios);
  const double median = trial_.ratios[trial_.ratios.size() / 2];
  const bool faster = median < 1;
  const std::string reason =
      fmt::format("measured {}: steps take {:.1f}% {} with it, over {} pairs", faster ? "faster" : "slower",
                  100 * std::abs(median - 1), faster ? "less time" : "longer", trial_.ratios.size());
  arm_steps_ = 0;
  decide(trial_.verdict.emplace(Decision{faster, reason}));
}

void OverlapChoice::decide(const Decision& decision) {
  if (decision != decision_) log::info("swap overlap is {}: {}", decision.on ? "on" : "off", decision.reason);
  decision_ = decision;
}

}  // namespace strata::backend
