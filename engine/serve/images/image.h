// An image in a request. It never changes, so requests and threads may share it.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <string>

#include "engine/image/pixels.h"

namespace strata::serve {

using ImageDigest = std::array<uint32_t, 8>;

struct Image {
  std::string file;
  int64_t file_pixels = 0;
  ImageDigest digest{};  // SHA-256, of the file and of `size`
  image::Size size;      // to which it is resampled
  int rows = 0;          // of tokens
  int columns = 0;
  int vector_width = 0;
  // At that size. Null for an image that the prompt cache probably has, or that would take too much RAM while
  // its request waits.
  std::shared_ptr<const image::Pixels> pixels;

  [[nodiscard]] int tokens() const { return rows * columns; }
  // `pixels`, or else the same from the file.
  [[nodiscard]] std::shared_ptr<const image::Pixels> read_pixels() const;
};

}  // namespace strata::serve
