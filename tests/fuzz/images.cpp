// A picture's file, decoded and fitted to a tower.
#include <zlib.h>

#include "engine/image/decode.h"
#include "engine/image/resample.h"
#include "tests/fuzz/fuzz.h"

namespace strata::fuzz {

using namespace image;

void try_input(std::string_view input) {
  const Size size = read_size(input);
  require(size.area() > 0 && size.area() <= kMostPixels, "the size is within the limit", "");
  if (size.area() > 1 << 16) return;  // It would only take long.

  Pixels pixels = decode(input);
  const auto crc_of = [](const Pixels& each) { return ::crc32_z(0, each.row(0), each.bytes().size()); };
  require(pixels.size() == size && pixels.channels() == kChannels, "the headers tell the size", "");
  require(crc_of(pixels) == crc_of(decode(input)), "a file gives the same pixels every time", "");

  const Size fitted = fitted_size(size, {.token_side = 8, .least_pixels = 256, .most_pixels = 4096});
  require(fitted.area() > 0 && fitted.width % 8 == 0 && fitted.height % 8 == 0, "the sides are whole tokens",
          "");
  require(resample(std::move(pixels), fitted).size() == fitted, "it is resampled to that size", "");
}

}  // namespace strata::fuzz
