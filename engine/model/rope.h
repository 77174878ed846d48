// RoPE's frequencies, and how YaRN stretches them. docs/forward-pass.md has the formulas.
#pragma once

#include <optional>
#include <vector>

#include "kernels/shapes.h"

namespace strata::model {

class Keys;

struct Yarn {
  double factor = 1;
  int original_context = 0;
  double beta_fast = 32;  // A pair that turns this often in the original context is left alone,
  double beta_slow = 1;   // and one that turns only this often is slowed by the whole factor.
  bool rounded = true;    // The ramp between the two starts and ends at whole pairs.
  // What the rotated values contribute to a score grows by this. The weights or the scores' scale take it, so
  // no kernel has to.
  double score_factor = 1;
};

// The file's YaRN, with `asked_factor` in place of its own. A file without one gets a factor of 1.
// Throws an Error for any other kind of scaling.
Yarn read_yarn(Keys& keys, int context, bool rounded, std::optional<double> asked_factor);

// By pair, in radians for each position.
std::vector<double> rope_frequencies(const Rope& rope, const std::optional<Yarn>& yarn);

}  // namespace strata::model
