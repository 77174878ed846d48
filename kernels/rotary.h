// M-RoPE: a token has three positions, and each pair of a head's values turns by one of them. For text the
// three are equal. docs/forward-pass.md has the formulas.
#pragma once

#include "kernels/portable.h"

namespace strata {

struct RotaryPosition {
  int time = 0;
  int y = 0;
  int x = 0;

  bool operator==(const RotaryPosition&) const = default;
};

// The pairs take time, y and x in turn, until y and x have had so many. All the others take time.
struct RotarySections {
  int y_pairs = 0;
  int x_pairs = 0;

  [[nodiscard]] STRATA_INLINE int position_of(int pair, RotaryPosition position) const {
    if (pair % 3 == 1 && pair < 3 * y_pairs) return position.y;
    return pair % 3 == 2 && pair < 3 * x_pairs ? position.x : position.time;
  }
};

}  // namespace strata
