#include "engine/experts/overlap.h"

#include <algorithm>
#include <cmath>

#include "engine/base/log.h"
#include "kernels/portable.h"

namespace strata {
namespace {

// Short, so that both spells of a pair see the same stretch of text.
constexpr int kSpellSteps = 8;
// Steps differ by a fifth with their misses. This many pairs resolve a difference of about 2%.
constexpr size_t kMostPairs = 64;

}  // namespace

void OverlapChoice::reconsider(const Conditions& conditions) {
  if (conditions_ == conditions) return;
  conditions_ = conditions;
  spell_steps_ = steps_ = 0;
  pair_seconds_[0] = pair_seconds_[1] = 0;
  ratios_.clear();

  if (conditions.setting == false) return decide(false, "by setting");
  if (conditions.slots >= conditions.experts) return decide(false, "everything is resident");
  if (conditions.slots == 0 || conditions.adapt_every == 0 || conditions.adapt_swaps == 0) {
    return decide(false, "the settings allow no swaps");
  }
  if (conditions.setting == true) return decide(true, "by setting");
  spell_steps_ = round_up(kSpellSteps, conditions.adapt_every);
  decide(true, "being measured against off");
}

bool OverlapChoice::overlaps() const {
  return spell_steps_ > 0 ? (steps_ / spell_steps_ + 1) / 2 % 2 == 0 : decision_.on;
}

void OverlapChoice::observe(double step_seconds) {
  if (spell_steps_ == 0) return;
  pair_seconds_[overlaps() ? 1 : 0] += step_seconds;
  if (++steps_ % (2 * spell_steps_) != 0) return;
  ratios_.push_back(pair_seconds_[1] / pair_seconds_[0]);
  pair_seconds_[0] = pair_seconds_[1] = 0;

  // A sign test, which a stalled step cannot sway: stop early once one side leads by three deviations.
  const auto pairs = static_cast<double>(ratios_.size());
  const auto wins =
      static_cast<double>(std::ranges::count_if(ratios_, [](double ratio) { return ratio < 1; }));
  if (ratios_.size() == kMostPairs || std::abs(2 * wins - pairs) > 3 * std::sqrt(pairs)) conclude();
}

void OverlapChoice::conclude() {
  std::ranges::sort(ratios_);
  const double median = ratios_[ratios_.size() / 2];
  spell_steps_ = 0;
  decide(median < 1, fmt::format("measured {}: steps take {:.1f}% {} with it, over {} pairs",
                                 median < 1 ? "faster" : "slower", 100 * std::abs(median - 1),
                                 median < 1 ? "less time" : "longer", ratios_.size()));
}

void OverlapChoice::decide(bool on, std::string reason) {
  const Decision decision{on, std::move(reason)};
  if (decision != decision_) log::info("swap overlap is {}: {}", on ? "on" : "off", decision.reason);
  decision_ = decision;
}

}  // namespace strata
