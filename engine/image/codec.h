// One file format's library, with a file open whose headers have been read. Private to engine/image.
#pragma once

#include <memory>
#include <string_view>

#include "engine/image/pixels.h"

namespace strata::image {

class Codec {
 public:
  Codec() = default;
  Codec(const Codec&) = delete;
  virtual ~Codec() = default;

  // As it is stored, before any turn.
  [[nodiscard]] virtual Size size() const = 0;
  // Empty if the file has none.
  [[nodiscard]] virtual std::string_view exif() const = 0;
  // A fourth channel is alpha. Call it once.
  virtual Pixels read() = 0;
};

// `file` must outlive the codec. These and `read` throw an Error that says how the file is damaged.
std::unique_ptr<Codec> open_jpeg(std::string_view file);
std::unique_ptr<Codec> open_png(std::string_view file);
std::unique_ptr<Codec> open_webp(std::string_view file);

// What EXIF data starts with in a JPEG file, and in some others.
inline constexpr std::string_view kExifPrefix{"Exif\0\0", 6};

// The product of two fractions of 255, as the nearest such fraction.
inline uint8_t product_of_bytes(int a, int b) { return static_cast<uint8_t>((a * b + 127) / 255); }

// The number in `count` bytes from `at`. Bytes past the end count as 0.
inline uint32_t number_at(std::string_view bytes, size_t at, size_t count, bool big_endian) {
  uint32_t number = 0;
  for (size_t i = 0; i < count; ++i) {
    const size_t index = at + (big_endian ? i : count - 1 - i);
    number = number << 8 | (index < bytes.size() ? static_cast<uint8_t>(bytes[index]) : 0);
  }
  return number;
}

}  // namespace strata::image
