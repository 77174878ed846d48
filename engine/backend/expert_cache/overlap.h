// Decides whether swaps overlap with decoding.
//
// Overlapping has gained 4 to 8% on some machines and lost 19 to 26% on others, so "auto" measures: real
// steps run in short arms with and without it, in the order A B B A, and neighbouring arms are compared.
// Every change of the decision is logged with its reason.
#pragma once

#include <optional>
#include <vector>

#include "engine/backend/status.h"

namespace strata::backend {

class OverlapChoice {
 public:
  // What the measurement depends on. It holds, whatever the setting does meanwhile, until one of these
  // changes.
  struct Conditions {
    int slots = 0;
    int experts = 0;
    int adapt_every = 0;
    int adapt_swaps = 0;

    bool operator==(const Conditions&) const = default;
  };

  void reconsider(std::optional<bool> setting, const Conditions& conditions);

  // For the next step, whose time `observe` is then told.
  [[nodiscard]] bool overlaps() const;
  void observe(double step_seconds);

  [[nodiscard]] const Decision& decision() const { return decision_; }

 private:
  struct Trial {
    int steps = 0;
    double pair_seconds[2] = {};  // without and with overlap
    std::vector<double> ratios;   // of the finished pairs: with over without
    std::optional<Decision> verdict;
  };

  void conclude();
  void decide(const Decision& decision);

  Conditions conditions_;
  Trial trial_;
  int arm_steps_ = 0;  // 0 unless it is measuring
  Decision decision_;
};

}  // namespace strata::backend
