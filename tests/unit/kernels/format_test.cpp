#include <gmock/gmock.h>

#include <limits>

#include "kernels/cpu/kernels.h"
#include "kernels/formats/interleaved.h"
#include "tests/support/logits.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

TEST(Formats, HoldTheValuesThatTheGgufPackageFinds) {
  constexpr size_t kValues = 512;
  for (const Format format : kAllFormats) {
    SCOPED_TRACE(format_name(format));
    // From make_format_vectors.py.
    const std::string file =
        read_whole_file("tests/unit/kernels/data/" + std::string(format_name(format)) + ".bin");
    ASSERT_EQ(file.size(), bytes_of(format, kValues) + kValues * sizeof(float));
    std::vector<float> expected(kValues);
    memcpy(expected.data(), &file[bytes_of(format, kValues)], kValues * sizeof(float));
    std::vector<float> values(kValues);
    dequantize(format, reinterpret_cast<const uint8_t*>(file.data()), values);
    EXPECT_EQ(values, expected);
  }
}

TEST(Formats, KeepEveryByteWhenInterleaved) {
  constexpr int kRows = 70;
  for (const Format format : kAllFormats) {
    const Matrix matrix{nullptr, format, 3 * std::max(kGroupValues, block_size(format).values), kRows};
    Random random(1);
    std::vector<uint8_t> stored(matrix.bytes());
    for (uint8_t& byte : stored) byte = random.below(256);
    std::vector<uint8_t> moved = stored;
    moved.resize(interleaved_bytes(matrix));
    interleave(matrix, moved.data());

    const Segment segment = Segment::of(format);
    const size_t segment_bytes = bytes_of(format, segment.values);
    std::vector<uint8_t> found;
    for (int row = 0; row < kRows; ++row) {
      for (size_t at = 0; at < matrix.row_bytes(); ++at) {
        const size_t column = at / segment_bytes;
        const size_t index =
            (static_cast<size_t>(row / kStripRows) * segment.in_row(matrix) + column) * kStripRows +
            row % kStripRows;
        found.push_back(moved.at(segment.offset(index, static_cast<int>(at % segment_bytes / 16)) +
                                 at % segment_bytes % 16));
      }
    }
    EXPECT_EQ(found, stored) << format_name(format);
  }
}

// The kernels leave out whatever the table says that a format lacks.
TEST(Formats, UnpackToTheMultipliersAndMinsThatTheTableStates) {
  constexpr int kGroups = 64;
  Random random(1);
  for (const Format format : kAllFormats) {
    visit_format(format, [&]<Format F>(FormatTag<F>) {
      if constexpr (!is_float(F)) {
        const RandomMatrix weights(random, F, kGroups * kGroupValues, 1);
        Multipliers found = Multipliers::none;
        bool found_min = false;
        for (int g = 0; g < kGroups; ++g) {
          const Group group = unpack<F>(weights.matrix.data, g, kCodebooks);
          if (group.multiplier[0] != 1 || group.min[0] != 1) found = std::max(found, Multipliers::per_group);
          if (group.multiplier[0] != group.multiplier[1] || group.min[0] != group.min[1])
            found = Multipliers::per_half;
          found_min |= group.min_scale != 0;
        }
        EXPECT_EQ(multipliers_of(F), found) << format_name(F);
        EXPECT_EQ(has_min(F), found_min) << format_name(F);
      }
    });
  }
}

TEST(Halves, RoundToTheNearestAndTiesToEven) {
  constexpr uint16_t kInfinity = 0x7C00;
  for (uint16_t half = 0; half < kInfinity; ++half) {
    const float value = half_to_float(half);
    const float next = half + 1 < kInfinity ? half_to_float(half + 1) : 65536.0F;
    const float middle = (value + next) / 2;
    ASSERT_EQ(cpu::float_to_half(value), half);
    ASSERT_EQ(cpu::float_to_half(-value), half | 0x8000);
    ASSERT_EQ(cpu::float_to_half(std::nextafter(middle, value)), half);
    ASSERT_EQ(cpu::float_to_half(middle), half + half % 2);
    ASSERT_EQ(cpu::float_to_half(std::nextafter(middle, next)), half + 1);
  }
  EXPECT_EQ(cpu::float_to_half(1e30F), kInfinity);
  EXPECT_TRUE(std::isnan(half_to_float(cpu::float_to_half(std::numeric_limits<float>::quiet_NaN()))));
}

TEST(Exp, IsWithinTwoUnitsInTheLastPlace) {
  for (int step = -87 * 1024; step <= 87 * 1024; ++step) {
    const float x = static_cast<float>(step) / 1024;
    const double expected = std::exp(static_cast<double>(x));
    ASSERT_NEAR(exact::exp(x), expected, std::ldexp(2.0, std::ilogb(expected) - 23)) << x;
  }
}

}  // namespace
}  // namespace strata::test
