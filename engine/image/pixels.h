// A picture in memory.
#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>

namespace strata::image {

inline constexpr int kChannels = 3;

struct Size {
  int width = 0;
  int height = 0;

  [[nodiscard]] int64_t area() const { return int64_t{width} * height; }
  bool operator==(const Size&) const = default;
};

// Rows from the top, back to back. A pixel is a byte each of red, green and blue, unless a decoder has asked
// for a fourth.
class Pixels {
 public:
  // The bytes are not set, so a file that breaks off early costs little RAM whatever size it claims.
  explicit Pixels(Size size, int channels = kChannels)
      : size_(size),
        channels_(channels),
        bytes_(std::make_unique_for_overwrite<uint8_t[]>(row_bytes() * size.height)) {}

  [[nodiscard]] Size size() const { return size_; }
  [[nodiscard]] int channels() const { return channels_; }
  [[nodiscard]] size_t row_bytes() const { return static_cast<size_t>(size_.width) * channels_; }
  [[nodiscard]] uint8_t* row(size_t y) const { return bytes_.get() + y * row_bytes(); }
  [[nodiscard]] std::span<uint8_t> bytes() const { return {row(0), row(size_.height)}; }

 private:
  Size size_;
  int channels_;
  std::unique_ptr<uint8_t[]> bytes_;
};

}  // namespace strata::image
