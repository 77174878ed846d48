// Finds the share of misses to fetch over PCIe at which the link and the CPU finish together.
#pragma once

#include <algorithm>
#include <cmath>
#include <cstdint>

namespace strata::backend {

// Bytes of experts, and how long they took.
struct Effort {
  double bytes = 0;
  double seconds = 0;

  [[nodiscard]] double bytes_per_second() const { return seconds > 0 ? bytes / seconds : 0; }
};

// How one step divides its misses.
struct Division {
  double pcie_frac = 0;
  // Each layer on its own, so that it ends soonest, rather than in that proportion overall.
  bool by_layer = false;
};

class MissSplit {
 public:
  // Each call is one step, or the probe at start-up. A side that had no work keeps its estimate.
  void observe(Effort link, Effort cpu) {
    blend(link_, link);
    blend(cpu_, cpu);
  }

  // Never quite 0 or 1, so that both sides go on being measured.
  [[nodiscard]] double pcie_frac() const {
    const double both = link_.bytes_per_second() + cpu_.bytes_per_second();
    return both > 0 ? std::clamp(link_.bytes_per_second() / both, 0.02, 0.98) : 0.5;
  }

  // A layer has few misses, so by layer the slower side may get none. Now and then it must, to be measured.
  [[nodiscard]] Division division() const { return {pcie_frac(), steps_ % 16 != 0}; }

  // What swaps may copy for a step that took so long and fetched so much: half of what the link could have
  // carried while it was idle. More would slow the fetches and the mailbox, which a step waits for.
  [[nodiscard]] double idle_link_bytes(double step_seconds, Effort fetched) const {
    return link_.seconds > 0 ? link_.bytes_per_second() * std::max(0.0, step_seconds - fetched.seconds) / 2
                             : INFINITY;
  }

  void count_step() { ++steps_; }

  [[nodiscard]] Effort link() const { return link_; }
  [[nodiscard]] Effort cpu() const { return cpu_; }

 private:
  static void blend(Effort& recent, Effort latest) {
    constexpr double kKept = 0.97;  // about the last 30 steps count
    if (latest.bytes > 0)
      recent = {recent.bytes * kKept + latest.bytes, recent.seconds * kKept + latest.seconds};
  }

  unsigned steps_ = 0;
  Effort link_;
  Effort cpu_;
};

}  // namespace strata::backend
