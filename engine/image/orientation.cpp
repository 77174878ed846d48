#include "engine/image/orientation.h"

#include <algorithm>

#include "engine/image/codec.h"

namespace strata::image {
namespace {

// EXIF data is a TIFF file, whose first directory is a count and then entries of a tag, a type, a count and a
// value.
uint32_t read_orientation(std::string_view tiff) {
  constexpr uint32_t kOrientationTag = 0x0112;
  constexpr uint32_t kLongType = 4;
  constexpr size_t kEntryBytes = 12;
  if (tiff.starts_with(kExifPrefix)) tiff.remove_prefix(kExifPrefix.size());
  const bool big_endian = tiff.starts_with("MM");
  if (!big_endian && !tiff.starts_with("II")) return 0;
  const auto number = [&](size_t at, size_t bytes) { return number_at(tiff, at, bytes, big_endian); };
  const size_t directory = number(4, 4);
  const size_t end = std::min(tiff.size(), directory + 2 + number(directory, 2) * kEntryBytes);
  for (size_t entry = directory + 2; entry + kEntryBytes <= end; entry += kEntryBytes) {
    if (number(entry, 2) == kOrientationTag)
      return number(entry + 8, number(entry + 2, 2) == kLongType ? 4 : 2);
  }
  return 0;
}

}  // namespace

Orientation::Orientation(std::string_view exif) {
  const uint32_t code = read_orientation(exif);
  right_to_left_ = code == 2 || code == 3 || code == 7 || code == 8;
  bottom_to_top_ = code == 3 || code == 4 || code == 6 || code == 7;
  transposed_ = code >= 5 && code <= 8;
}

Pixels Orientation::apply(Pixels stored) const {
  if (!right_to_left_ && !bottom_to_top_ && !transposed_) return stored;
  const auto [width, height] = stored.size();
  Pixels turned(apply(stored.size()));
  for (int y = 0; y < height; ++y) {
    const uint8_t* row = stored.row(bottom_to_top_ ? height - 1 - y : y);
    for (int x = 0; x < width; ++x) {
      std::copy_n(row + kChannels * (right_to_left_ ? width - 1 - x : x), kChannels,
                  transposed_ ? turned.row(x) + kChannels * y : turned.row(y) + kChannels * x);
    }
  }
  return turned;
}

}  // namespace strata::image
