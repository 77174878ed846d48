// How a camera says that its picture must be turned. Private to engine/image.
#pragma once

#include <string_view>

#include "engine/image/pixels.h"

namespace strata::image {

class Orientation {
 public:
  // Data that makes no sense leaves the picture as it is.
  explicit Orientation(std::string_view exif);

  [[nodiscard]] Size apply(Size stored) const {
    return transposed_ ? Size{stored.height, stored.width} : stored;
  }
  [[nodiscard]] Pixels apply(Pixels stored) const;

 private:
  // In this order.
  bool right_to_left_ = false;
  bool bottom_to_top_ = false;
  bool transposed_ = false;
};

}  // namespace strata::image
