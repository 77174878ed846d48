#include "engine/serve/images/image_reader.h"

#include <fmt/core.h>
#include <openssl/sha.h>

#include <algorithm>

#include "engine/image/decode.h"

namespace strata::serve {
namespace {

// 512 x 512 pixels, which is what OpenAI's API means by it.
constexpr int64_t kLowDetailTokens = 256;
// Far more than a context holds.
constexpr size_t kMostRemembered = 1 << 14;

ImageDigest sha256(std::string_view bytes) {
  ImageDigest digest{};
  static_assert(sizeof digest == SHA256_DIGEST_LENGTH);
  SHA256(reinterpret_cast<const uint8_t*>(bytes.data()), bytes.size(),
         reinterpret_cast<uint8_t*>(digest.data()));
  return digest;
}

ImageDigest digest_of(std::string_view file, image::Size size) {
  const ImageDigest of_file = sha256(file);
  return sha256(fmt::format("{}x{} ", size.width, size.height)
                    .append(reinterpret_cast<const char*>(of_file.data()), sizeof of_file));
}

}  // namespace

Image ImageReader::measure(std::string file, bool low_detail) const {
  image::SizeLimits limits = limits_;
  if (low_detail) {
    limits.most_pixels =
        std::min(limits.most_pixels, kLowDetailTokens * limits.token_side * limits.token_side);
    limits.least_pixels = std::min(limits.least_pixels, limits.most_pixels);
  }
  const image::Size in_file = image::read_size(file);
  const image::Size size = image::fitted_size(in_file, limits);
  const ImageDigest digest = digest_of(file, size);
  return {.file = std::move(file),
          .file_pixels = in_file.area(),
          .digest = digest,
          .size = size,
          .rows = size.height / limits.token_side,
          .columns = size.width / limits.token_side,
          .vector_width = width_};
}

bool ImageReader::has_checked(const Image& image, std::string_view client) const {
  const std::lock_guard lock(mutex_);
  return sound_.contains({std::string(client), image.digest});
}

void ImageReader::check(Image& image, std::string_view client, bool keep_pixels) const {
  if (keep_pixels) {
    image.pixels = image.read_pixels();
  } else {
    image::decode(image.file);
  }
  const std::lock_guard lock(mutex_);
  if (sound_.size() == kMostRemembered) sound_.clear();
  sound_.emplace(client, image.digest);
}

}  // namespace strata::serve
