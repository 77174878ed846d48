// Makes a model's Images of the files that requests bring.
//
// A client sends its whole history with every turn, so the reader remembers which files it has found sound,
// and does not decode those again. Any thread may call it.
#pragma once

#include <mutex>
#include <set>
#include <string>
#include <string_view>

#include "engine/model/vision/tower_shape.h"
#include "engine/serve/images/image.h"

namespace strata::serve {

class ImageReader {
 public:
  explicit ImageReader(const model::TowerShape& shape) : limits_(shape.limits), width_(shape.output_width) {}

  // Reads only the headers. `low_detail` lowers the limit on its tokens. This and `check` throw an Error that
  // is worded as in engine/image/decode.h.
  [[nodiscard]] Image measure(std::string file, bool low_detail) const;

  // Each client has a memory of its own, so that the time taken tells nothing of the others.
  [[nodiscard]] bool has_checked(const Image& image, std::string_view client) const;
  // Decodes the file, and perhaps sets the image's pixels.
  void check(Image& image, std::string_view client, bool keep_pixels) const;

 private:
  const image::SizeLimits limits_;
  const int width_;
  mutable std::mutex mutex_;
  mutable std::set<std::pair<std::string, ImageDigest>> sound_;
};

}  // namespace strata::serve
