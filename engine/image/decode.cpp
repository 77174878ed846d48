#include "engine/image/decode.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/image/codec.h"
#include "engine/image/orientation.h"

namespace strata::image {
namespace {

using namespace std::string_view_literals;

struct FileFormat {
  std::string_view name;
  std::string_view start;                                      // '?' stands for any byte
  std::unique_ptr<Codec> (*open)(std::string_view) = nullptr;  // null for a format that is only named
};

constexpr FileFormat kFormats[] = {{"JPEG", "\xFF\xD8\xFF", open_jpeg},
                                   {"PNG", "\x89PNG", open_png},
                                   {"WebP", "RIFF????WEBP", open_webp},
                                   {"GIF", "GIF8"},
                                   {"BMP", "BM"},
                                   {"TIFF", "II*\0"sv},
                                   {"TIFF", "MM\0*"sv},
                                   {"AVIF", "????ftypavi"},
                                   {"HEIC", "????ftyphe"},
                                   {"HEIC", "????ftypmif1"},
                                   {"JPEG XL", "\xFF\x0A"},
                                   {"JPEG XL", "????JXL "},
                                   {"PDF", "%PDF"},
                                   {"SVG", "<svg"},
                                   {"SVG or other XML", "<?xml"}};

const FileFormat& format_of(std::string_view file) {
  if (file.empty()) throw Error("it is empty");
  const auto* found = std::ranges::find_if(kFormats, [&](const FileFormat& format) {
    return std::ranges::equal(format.start, file.substr(0, format.start.size()),
                              [](char wanted, char byte) { return wanted == '?' || wanted == byte; });
  });
  if (found != std::end(kFormats) && found->open != nullptr) return *found;
  throw Error("{}, and only JPEG, PNG and WebP can be read",
              found != std::end(kFormats)
                  ? fmt::format("its format is {}", found->name)
                  : fmt::format("it starts with \"{}\"", printable(file.substr(0, 8))));
}

auto naming_damage(const FileFormat& format, const auto& work) {
  try {
    return work();
  } catch (const Error& error) {
    throw Error("it is a broken {} file ({})", format.name, printable(error.what(), 200));
  }
}

std::unique_ptr<Codec> open(const FileFormat& format, std::string_view file) {
  std::unique_ptr<Codec> codec = naming_damage(format, [&] { return format.open(file); });
  if (const Size size = codec->size(); size.area() > kMostPixels) {
    throw Error("it has {}x{} pixels, and the limit is {} in all; scale it down", size.width, size.height,
                kMostPixels);
  }
  return codec;
}

Pixels on_white(Pixels pixels) {
  if (pixels.channels() == kChannels) return pixels;
  Pixels opaque(pixels.size());
  const std::span<const uint8_t> from = pixels.bytes();
  uint8_t* to = opaque.row(0);
  for (size_t at = 0; at < from.size(); at += 4) {
    for (int channel = 0; channel < kChannels; ++channel)
      *to++ = 255 - product_of_bytes(255 - from[at + channel], from[at + 3]);
  }
  return opaque;
}

}  // namespace

Size read_size(std::string_view file) {
  const std::unique_ptr<Codec> codec = open(format_of(file), file);
  return Orientation(codec->exif()).apply(codec->size());
}

Pixels decode(std::string_view file) {
  const FileFormat& format = format_of(file);
  std::unique_ptr<Codec> codec = open(format, file);
  const Orientation orientation(codec->exif());
  Pixels pixels = naming_damage(format, [&] { return codec->read(); });
  codec.reset();
  pixels = on_white(std::move(pixels));
  return orientation.apply(std::move(pixels));
}

}  // namespace strata::image
