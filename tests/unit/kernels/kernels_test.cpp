#include "kernels/cpu/kernels.h"

#include <gmock/gmock.h>
#include <sys/mman.h>

#include <limits>

#include "tests/support/logits.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

using cpu::Isa;

const cpu::Kernels& scalar() { return cpu::kernels_for(Isa::scalar); }

std::vector<cpu::Stripe> quantize(const cpu::Kernels& kernels, std::span<const float> values) {
  std::vector<cpu::Stripe> stripes(cpu::stripes_for(static_cast<int>(values.size())));
  memset(stripes.data(), 0xFF, stripes.size() * sizeof(cpu::Stripe));
  kernels.quantize(values.data(), static_cast<int>(values.size()), stripes.data());
  return stripes;
}

// By vector, then by row. Rows before `first` stay 0.
std::vector<float> multiply(const cpu::Kernels& kernels, const Matrix& matrix, std::span<const float> vectors,
                            int first = 0) {
  const size_t count = vectors.size() / matrix.columns;
  std::vector<float> results(count * matrix.rows);
  std::vector<std::vector<cpu::Stripe>> stripes(count);
  std::vector<cpu::MatvecOperand> products(count);
  for (size_t v = 0; v < count; ++v) {
    const auto vector = vectors.subspan(v * matrix.columns, matrix.columns);
    stripes[v] = quantize(kernels, vector);
    products[v] = {vector.data(), stripes[v].data(), &results[v * matrix.rows]};
  }
  kernels.multiply(matrix, first, matrix.rows, products.data(), static_cast<int>(count));
  return results;
}

TEST(ScalarKernels, MultiplyWithinTheErrorOfQuantizingTheVector) {
  constexpr int kColumns = 768;
  Random random(1);
  for (const Format format : kAllFormats) {
    const RandomMatrix weights(random, format, kColumns, 8);
    const std::vector<float> vector = random.floats(kColumns);
    const std::vector<cpu::Stripe> stripes = quantize(scalar(), vector);
    const std::vector<float> results = multiply(scalar(), weights.matrix, vector);
    for (int r = 0; r < weights.matrix.rows; ++r) {
      std::vector<float> row(kColumns);
      dequantize(format, weights.matrix.row(r), row);
      double expected = 0;
      double magnitude = 0;
      for (int i = 0; i < kColumns; ++i) {
        const cpu::Stripe& stripe = stripes[i / 256];
        const double scale = stripe.scales[i / 32 % 8][0];
        const double rounded = scale * stripe.consecutive[i / 8 % 4][i / 32 % 8][i % 8];
        ASSERT_NEAR(rounded, vector[i], 0.5001 * scale);
        const double term = row[i] * (is_float(format) ? vector[i] : rounded);
        expected += term;
        magnitude += std::abs(term);
      }
      // No term passes through more than 32 roundings.
      EXPECT_NEAR(results[r], expected, 32 * 0x1p-24 * magnitude) << format_name(format);
    }
  }
}

TEST(ScalarKernels, QuantizeTiesToEvenAndTinyGroupsToZero) {
  std::vector<float> values(64);
  std::ranges::copy(std::vector{127.0F, 0.5F, 1.5F, -2.5F, -127.0F}, values.begin());
  values[32] = 0x1p-101F;
  const cpu::Stripe stripe = quantize(scalar(), values)[0];
  EXPECT_THAT(stripe.consecutive[0][0], testing::ElementsAre(127, 0, 2, -2, -127, 0, 0, 0));
  EXPECT_THAT(stripe.consecutive[0][1], testing::Each(0));
}

class EachIsa : public testing::TestWithParam<Isa> {
 protected:
  void SetUp() override {
    if (!cpu::is_supported(GetParam())) GTEST_SKIP() << "this CPU lacks " << cpu::isa_name(GetParam());
  }

  static const cpu::Kernels& kernels() { return cpu::kernels_for(GetParam()); }

  static void expect_scalar_bits(const Matrix& matrix, std::span<const float> vectors, int first = 0) {
    EXPECT_TRUE(
        identical(multiply(kernels(), matrix, vectors, first), multiply(scalar(), matrix, vectors, first)))
        << format_name(matrix.format) << ", " << matrix.columns << " columns, "
        << vectors.size() / matrix.columns << " vectors";
  }

  Random random_{2};
};

INSTANTIATE_TEST_SUITE_P(Simd, EachIsa, testing::Values(Isa::avx2, Isa::avx512),
                         [](const auto& info) { return std::string(cpu::isa_name(info.param)); });

TEST_P(EachIsa, QuantizesAsScalarDoes) {
  std::vector<float> values = random_.floats(640);
  for (int i = 0; i < 32; ++i) {
    values[i] = 0;
    values[32 + i] *= 0x1p-102F;
    values[64 + i] *= 0x1p-140F;
    values[96 + i] *= 0x1p120F;
    values[128 + i] = i == 0 ? -127.0F : static_cast<float>(i) - 16.5F;
  }
  const auto actual = quantize(kernels(), values);
  const auto expected = quantize(scalar(), values);
  EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(actual)), std::as_bytes(std::span(expected))));
}

TEST_P(EachIsa, MultipliesAsScalarDoes) {
  for (const Format format : kAllFormats) {
    for (const int columns : {32, 64, 96, 128, 160, 192, 224, 256, 320, 640, 2560}) {
      if (columns % block_size(format).values != 0) continue;
      const RandomMatrix weights(random_, format, columns, 9);
      for (const int vectors : {1, 2, 8, 17})
        expect_scalar_bits(weights.matrix, random_.floats(vectors * columns), vectors % 3);
    }
  }
}

// Enough rows to meet every entry of every codebook, and to need several passes.
TEST_P(EachIsa, MultipliesLargeMatricesAsScalarDoes) {
  for (const Format format : kAllFormats) {
    const RandomMatrix weights(random_, format, 2048, 400);
    expect_scalar_bits(weights.matrix, random_.floats(size_t{2} * 2048));
  }
}

// Whatever overflows 16 bits, or mistakes -128, does so when every product is at its greatest.
TEST_P(EachIsa, MultipliesExtremeCodesAsScalarDoes) {
  constexpr int kColumns = 512;
  std::vector<float> vectors(kColumns, 1);
  vectors.resize(size_t{2} * kColumns, -1);
  for (const Format format : kAllFormats) {
    const RandomMatrix plain(random_, format, kColumns, 1);
    for (const int fill : {0x00, 0x7F, 0x80, 0xFF}) {
      // Each byte takes the fill, unless that leaves a scale of 0, or one too large for the sums.
      std::vector<uint8_t> bytes = plain.bytes;
      std::vector<float> values(kColumns);
      for (uint8_t& byte : bytes) {
        const uint8_t before = std::exchange(byte, fill);
        dequantize(format, bytes.data(), values);
        const bool usable = std::ranges::all_of(values, [](float value) { return std::abs(value) < 1e30F; });
        if (!usable || std::ranges::count(values, 0.0F) > kColumns / 2) byte = before;
      }
      expect_scalar_bits({bytes.data(), format, kColumns, 1}, vectors);
    }
  }
}

TEST_P(EachIsa, ReadsNothingOutsideAMatrix) {
  constexpr size_t kPage = 4096;
  auto* pages =
      static_cast<uint8_t*>(mmap(nullptr, 3 * kPage, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  ASSERT_EQ(mprotect(pages + kPage, kPage, PROT_READ | PROT_WRITE), 0);
  for (const Format format : kAllFormats) {
    for (int columns = round_up(32, block_size(format).values); columns <= 320;
         columns = round_up(columns + 32, block_size(format).values)) {
      RandomMatrix weights(random_, format, columns, 3);
      for (uint8_t* start : {pages + kPage, pages + 2 * kPage - weights.bytes.size()}) {
        std::ranges::copy(weights.bytes, start);
        weights.matrix.data = start;
        expect_scalar_bits(weights.matrix, random_.floats(columns));
      }
    }
  }
  munmap(pages, 3 * kPage);
}

TEST_P(EachIsa, PassesOnValuesThatAreNotFinite) {
  for (const Format format : kAllFormats) {
    const RandomMatrix weights(random_, format, 256, 1);
    for (const float poison :
         {std::numeric_limits<float>::quiet_NaN(), -std::numeric_limits<float>::infinity()}) {
      std::vector<float> vector = random_.floats(256);
      vector[77] = poison;
      EXPECT_FALSE(std::isfinite(multiply(kernels(), weights.matrix, vector)[0])) << format_name(format);
      EXPECT_FALSE(std::isfinite(multiply(scalar(), weights.matrix, vector)[0])) << format_name(format);
    }
  }
}

TEST_P(EachIsa, GatesAndAddsAsScalarDoes) {
  constexpr int kSize = 96;
  const std::vector<float> start = random_.floats(size_t{kSize} * kSize, 40);
  const std::vector<float> other = random_.floats(start.size(), 40);
  const RandomMatrix rows(random_, Format::F16, kSize, 37);
  const auto expect_same = [&](const auto& change) {
    std::vector<float> actual = start;
    std::vector<float> expected = start;
    change(kernels(), actual.data());
    change(scalar(), expected.data());
    EXPECT_TRUE(identical(actual, expected));
    EXPECT_FALSE(identical(actual, start));
  };
  for (const Activation activation : {Activation::swiglu, Activation::geglu, Activation::clamped_swiglu})
    expect_same(
        [&](const cpu::Kernels& k, float* values) { k.activate(activation, values, other.data(), 1001); });
  expect_same([&](const cpu::Kernels& k, float* values) { k.soft_cap(values, 30, 1001); });
  expect_same([&](const cpu::Kernels& k, float* values) { k.gate_by_sigmoid(values, other.data(), 1001); });
  expect_same([&](const cpu::Kernels& k, float* values) { k.gate_by_sigmoid(values, values, 1001); });
  expect_same([&](const cpu::Kernels& k, float* values) { k.add_rows(rows.matrix, other.data(), values); });
  expect_same([&](const cpu::Kernels& k, float* values) {
    k.delta_rule({&other[0], &other[64], &other[128], 0.9F, 0.3F, 64}, values + 64, values);
  });
}

TEST(Kernels, GiveExactlyTheSamplersMasses) {
  std::vector<float> logits = Random(9).floats(1001, 12);
  const float best = std::ranges::max(logits);
  std::vector<uint64_t> ranks;
  std::vector<uint64_t> expected;
  for (const float logit : logits) {
    ranks.push_back(sampling::rank(logit, static_cast<int>(ranks.size())));
    expected.push_back(sampling::mass(logit, best, 2.5F));
  }
  for (const cpu::Isa isa : cpu::kAllIsas) {
    if (!cpu::is_supported(isa)) continue;
    std::vector<uint64_t> masses(ranks.size());
    cpu::kernels_for(isa).masses(ranks.data(), static_cast<int>(ranks.size()), best, 2.5F, masses.data());
    EXPECT_EQ(masses, expected) << cpu::isa_name(isa);
  }
}

}  // namespace
}  // namespace strata::test
