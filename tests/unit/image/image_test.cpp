#include <gmock/gmock.h>
#include <zlib.h>

#include "engine/base/error.h"
#include "engine/base/json/reader.h"
#include "engine/image/decode.h"
#include "engine/image/resample.h"
#include "tests/support/logits.h"

namespace strata::test {
namespace {

using namespace image;
using namespace std::string_literals;

using testing::HasSubstr;
using testing::ThrowsMessage;

constexpr SizeLimits kLimits{32, 64 * 32 * 32, 4096 * 32 * 32};

std::string picture(std::string_view name) {
  return read_whole_file(fmt::format("tests/data/pictures/{}", name));
}

uint32_t crc_of(const void* bytes, size_t count) {
  return ::crc32_z(0, static_cast<const Bytef*>(bytes), count);
}
uint32_t crc_of(const Pixels& pixels) { return crc_of(pixels.row(0), pixels.bytes().size()); }

void expect_as(const json::Value& expected, const Pixels& pixels) {
  SCOPED_TRACE(expected.dump());
  EXPECT_EQ(pixels.size().width, expected["width"].integer());
  EXPECT_EQ(pixels.size().height, expected["height"].integer());
  EXPECT_EQ(crc_of(pixels), expected["crc"].integer());
}

auto is_refused(const char* words) { return ThrowsMessage<Error>(HasSubstr(words)); }

std::string big_endian(uint32_t number) {
  return {static_cast<char>(number >> 24), static_cast<char>(number >> 16), static_cast<char>(number >> 8),
          static_cast<char>(number)};
}

TEST(Decode, GivesPillowsBytesForEveryKindOfPicture) {
  const json::Document cases(picture("expected.json"));
  int count = 0;
  for (const json::Value& expected : cases.root().items()) {
    if (!expected["file"]) continue;
    const std::string file = picture(expected["file"].text());
    const Pixels pixels = decode(file);
    expect_as(expected, pixels);
    EXPECT_EQ(read_size(file), pixels.size());
    ++count;
  }
  EXPECT_EQ(count, 24);
}

TEST(Decode, FindsThePngsOrientationAfterItsPixels) {
  std::string file = picture("turned-6.png");
  const uint32_t expected = crc_of(decode(file));
  const size_t start = file.find("eXIf") - 4;
  const std::string chunk = file.substr(start, file.find("IDAT") - 4 - start);
  file.erase(start, chunk.size());
  EXPECT_NE(crc_of(decode(file)), expected);
  file.insert(file.find("IEND") - 4, chunk);
  EXPECT_EQ(crc_of(decode(file)), expected);
}

TEST(Decode, TakesAFileThatHasAllItsPixelsWhateverFollows) {
  for (const char* name : {"baseline.jpg", "progressive.jpg", "colour.png", "lossy.webp"}) {
    const std::string file = picture(name);
    EXPECT_EQ(crc_of(decode(file + "a phone's video")), crc_of(decode(file))) << name;
  }
  const std::string file = picture("baseline.jpg");
  EXPECT_EQ(crc_of(decode(file.substr(0, file.size() - 2))), crc_of(decode(file)))
      << "without its end marker";
}

TEST(Decode, RefusesAFileThatIsCutAnywhereBeforeItsLastPixel) {
  for (const auto& [name, words] : {std::pair{"baseline.jpg", "broken JPEG"},
                                    {"progressive.jpg", "broken JPEG"},
                                    {"colour.png", "broken PNG"},
                                    {"lossy.webp", "broken WebP"}}) {
    const std::string file = picture(name);
    for (size_t length = 12; length < file.size() - 12; ++length)
      ASSERT_THAT([&] { decode(file.substr(0, length)); }, is_refused(words)) << name << " at " << length;
  }
}

TEST(Decode, NamesAnotherFormat) {
  EXPECT_THAT([] { read_size("GIF89a......"); },
              is_refused("its format is GIF, and only JPEG, PNG and WebP"));
  EXPECT_THAT([] { read_size("\0\0\0\030ftypheic"s); }, is_refused("its format is HEIC"));
  EXPECT_THAT([] { read_size("<html>\n<body>"); }, is_refused("it starts with \"<html>\\"));
  EXPECT_THAT([] { read_size(""); }, is_refused("it is empty"));
}

TEST(Decode, RefusesTooManyPixelsByTheHeaderAlone) {
  const auto png_of = [](uint32_t width, uint32_t height) {
    std::string file = picture("colour.png");
    file.replace(16, 8, big_endian(width) + big_endian(height));
    return file.replace(29, 4, big_endian(crc_of(&file[12], 17)));
  };
  EXPECT_EQ(read_size(png_of(8192, 8192)).area(), kMostPixels);
  EXPECT_THAT([&] { decode(png_of(8192, 8193)); }, is_refused("8192x8193 pixels, and the limit is 67108864"));
  EXPECT_THAT([&] { decode(png_of(INT32_MAX, INT32_MAX)); }, is_refused("the limit is"));

  std::string jpeg = picture("baseline.jpg");
  jpeg.replace(jpeg.find("\xFF\xC0") + 5, 4, big_endian(60000U << 16 | 50000));
  EXPECT_THAT([&] { decode(jpeg); }, is_refused("50000x60000 pixels"));
}

TEST(Decode, RefusesEndlessScans) {
  std::string file = picture("progressive.jpg");
  const size_t first = file.find("\xFF\xDA");
  const std::string scan = file.substr(first, file.find("\xFF\xC4", first) - first);
  for (int count = 0; count < 100; ++count) file.insert(first, scan);
  EXPECT_THAT([&] { decode(file); }, is_refused("more than 100 scans"));
}

TEST(Resample, GivesTheProcessorsSizeAndPillowsBytes) {
  const json::Document cases(picture("expected.json"));
  int count = 0;
  for (const json::Value& expected : cases.root().items()) {
    if (!expected["from"]) continue;
    const std::vector<json::Value> from = expected["from"].items();
    const Size size{static_cast<int>(from[0].integer()), static_cast<int>(from[1].integer())};
    Pixels noise(size);
    for (uint32_t index = 0; uint8_t & byte : noise.bytes()) {
      byte = index * index * 2654435761U >> 24;
      ++index;
    }
    expect_as(expected, resample(std::move(noise), fitted_size(size, kLimits)));
    ++count;
  }
  EXPECT_EQ(count, 19);
}

TEST(Resample, RefusesAThinStrip) {
  EXPECT_THAT([] { fitted_size({2001, 10}, kLimits); }, is_refused("at most 200 times the other"));
}

}  // namespace
}  // namespace strata::test
