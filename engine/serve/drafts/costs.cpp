#include "engine/serve/drafts/costs.h"

#include <algorithm>
#include <cmath>

namespace strata::serve {
namespace {

constexpr int kPlainPeriod = 48;  // One step in this many is plain, which forgoes about 2% of the gain.
constexpr int kMemorySteps = 256;

constexpr double kOptimisticRow = 0.15;  // a row adds 0.16 on an H100 that holds Flash's experts
constexpr double kCheapestRow = 0.02;
constexpr double kCostliestRow = 2;
// A step that takes more than this many times what was expected was held up by something else.
constexpr double kOutlier = 3;

// A new measurement's weight in the moving average: just after a change, when measurements are rare, and
// otherwise.
constexpr double kFirstWeight = 0.5;
constexpr double kSparseWeight = 0.25;
constexpr double kWeight = 0.125;

}  // namespace

bool StepCosts::needs_plain_step() const {
  return plain_steps_due_ > 0 || plain_seconds_ <= 0 || steps_ - widths_[0].last_step >= kPlainPeriod;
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
  const double row = known > 0 ? (costs[known] - 1) / known : kOptimisticRow;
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
    // The cost that is charged is clipped less than the average is. The estimate may be far too optimistic,
    // since one row can cost as much as a whole step.
    cost = cost_of(seconds, std::max(width.cost, (1 + drafts) * kCostliestRow / kOutlier));
    width.cost = std::lerp(width.cost, cost_of(seconds, width.cost),
                           std::max(kFirstWeight / ++width.samples, kWeight));
  } else if (plain_seconds_ > 0) {
    const double weight = plain_steps_due_ > 0 ? kFirstWeight : needs_plain_step() ? kSparseWeight : kWeight;
    plain_seconds_ *= std::lerp(1, cost_of(seconds, 1), weight);
  } else {
    plain_seconds_ = seconds;
  }
  plain_steps_due_ = std::max(plain_steps_due_ - 1, 0);
  width.last_step = ++steps_;
  return cost;
}

double StepCosts::record_draft_pass(double seconds) {
  const double cost = cost_of(seconds, std::max(draft_pass_, 1 / kOutlier));
  draft_pass_ = std::lerp(draft_pass_, cost, kSparseWeight);
  return cost;
}

}  // namespace strata::serve
