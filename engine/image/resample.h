// Brings a picture to a size that a vision tower takes, to the byte as Qwen's processor does with Pillow.
#pragma once

#include "engine/image/pixels.h"

namespace strata::image {

inline constexpr int kMostAspectRatio = 200;

struct SizeLimits {
  int token_side = 0;  // A token covers a square of so many pixels a side.
  int64_t least_pixels = 0;
  int64_t most_pixels = 0;
};

// The size in whole tokens that is nearest in shape and area. Rounding can take it a little past a limit. An
// Error, worded as in decode.h, if one side is over kMostAspectRatio times the other.
Size fitted_size(Size size, const SizeLimits& limits);

// Bicubic.
Pixels resample(Pixels pixels, Size size);

}  // namespace strata::image
