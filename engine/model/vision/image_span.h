// Where the images stand in a sequence, and the rotary positions that follow from that.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/rotary.h"

namespace strata::model {

// An image's tokens, row by row.
struct ImageSpan {
  int first = 0;  // the index in the sequence
  int rows = 0;
  int columns = 0;

  [[nodiscard]] int tokens() const { return rows * columns; }
  [[nodiscard]] int end() const { return first + tokens(); }
};

// `images` are in order. An image takes only as many positions as its longer side, so those that follow lag
// behind their indices.
inline RotaryPosition rotary_position(std::span<const ImageSpan> images, int index) {
  int lag = 0;
  for (const ImageSpan& image : images) {
    if (index < image.first) break;
    if (index < image.end()) {
      const int start = image.first - lag;
      const int token = index - image.first;
      return {start, start + token / image.columns, start + token % image.columns};
    }
    lag += image.tokens() - std::max(image.rows, image.columns);
  }
  return {index - lag, index - lag, index - lag};
}

}  // namespace strata::model
