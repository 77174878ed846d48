#include "engine/drafts/costs.h"

#include <algorithm>
#include <cmath>

namespace strata {
namespace {

constexpr int kPlainPeriod = 48;  // steps; forgoes about a fiftieth of the gain
constexpr int kMemorySteps = 256;

constexpr double kHopefulRow = 0.15;  // what a row adds on a GPU that holds the experts
constexpr double kCheapestRow = 0.02;
// A step that takes more than this many times what was expected was held up by something else.
constexpr double kOutlier = 3;

constexpr double kFirstWeight = 0.5;  // of a measurement that has no recent one beside it
constexpr double kWeight = 0.125;

}  // namespace

bool StepCosts::needs_plain_step() const {
  return doubts_ > 0 || plain_seconds_ <= 0 || steps_ - widths_[0].last_step >= kPlainPeriod;
}

bool StepCosts::is_known(int drafts) const {
  return widths_[drafts].samples > 0 && steps_ - widths_[drafts].last_step < kMemorySteps;
}

std::array<double, kMaxWindow> StepCosts::windows() const {
  std::array<double, kMaxWindow> costs{1};
  int known = 0;
  for (int drafts = 1; drafts < kMaxWindow; ++drafts) {
    if (!is_known(drafts)) continue;
    const double cost = std::max(widths_[drafts].cost, 1 + kCheapestRow * drafts);
    for (int i = known + 1; i <= drafts; ++i)
      costs[i] = std::lerp(costs[known], cost, static_cast<double>(i - known) / (drafts - known));
    known = drafts;
  }
  const double row = known > 0 ? (costs[known] - 1) / known : kHopefulRow;
  for (int i = known + 1; i < kMaxWindow; ++i) costs[i] = costs[i - 1] + row;
  return costs;
}

double StepCosts::cost_of(double seconds, double expected) const {
  return std::min(seconds / plain_seconds_, kOutlier * expected);
}

double StepCosts::record_window(int drafts, double seconds) {
  Width& width = widths_[drafts];
  double cost = 1;
  if (drafts > 0) {
    if (!is_known(drafts)) width = {.cost = windows()[drafts]};
    cost = cost_of(seconds, width.cost);
    width.cost = std::lerp(width.cost, cost, std::max(kFirstWeight / ++width.samples, kWeight));
  } else if (plain_seconds_ > 0) {
    plain_seconds_ *= std::lerp(1, cost_of(seconds, 1), needs_plain_step() ? kFirstWeight : kWeight);
  } else {
    plain_seconds_ = seconds;
  }
  doubts_ = std::max(doubts_ - 1, 0);
  width.last_step = ++steps_;
  return cost;
}

double StepCosts::record_guess(double seconds) {
  const double cost = cost_of(seconds, std::max(guess_, 1 / kOutlier));
  guess_ = std::lerp(guess_, cost, 2 * kWeight);
  return cost;
}

}  // namespace strata
