// Divides a layer's misses in a short chunk. The link takes them from the front of a list and the CPU from
// the back, each as it becomes free, so they finish together whatever their speeds are at the moment.
//
// Any thread may call it.
#pragma once

#include <algorithm>
#include <cmath>
#include <mutex>

#include "engine/backend/expert_cache/chunk_schedule.h"

namespace strata::backend {

class MissQueue {
 public:
  // `link_share` is the part that the link is expected to take. Only the size of the portions depends on it.
  // The last `cpu_only` entries are left to the CPU.
  MissQueue(Range all, double link_share, int cpu_only = 0)
      : left_(all), link_end_(all.end - cpu_only), link_share_(link_share) {}

  // Each is empty once nothing is left for that side.
  Range take_for_link(int most) {
    const std::lock_guard lock(mutex_);
    const int first = left_.first;
    left_.first = std::min(link_end_, first + portion(link_share_, most));
    return {first, left_.first};
  }

  Range take_for_cpu(int most) {
    const std::lock_guard lock(mutex_);
    const int end = left_.end;
    left_.end -= portion(1 - link_share_, most);
    return {left_.end, end};
  }

  [[nodiscard]] Range left() const {
    const std::lock_guard lock(mutex_);
    return left_;
  }

 private:
  // Guided self-scheduling: a third of a side's part of what is left, so the last portions are the smallest.
  [[nodiscard]] int portion(double share, int most) const {
    return std::min({std::max(2, static_cast<int>(std::ceil(left_.size() * share / 3))), most, left_.size()});
  }

  mutable std::mutex mutex_;
  Range left_;
  int link_end_;
  double link_share_;
};

}  // namespace strata::backend
