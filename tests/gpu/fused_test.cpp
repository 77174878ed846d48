// The fused prefill kernel against FP64, for the pairs of formats that real files have, and then for each
// format.
#include <cmath>
#include <numeric>

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/fused_experts.h"
#include "kernels/formats/blocks.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/logits.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

using FormatPair = std::pair<Format, Format>;

std::vector<FormatPair> format_pairs() {
  using enum Format;
  std::vector<FormatPair> pairs = {{IQ2_S, Q2_0},     {IQ2_XXS, Q2_0}, {IQ4_XS, Q2_0}, {IQ2_XS, IQ4_NL},
                                   {IQ3_XXS, IQ4_NL}, {IQ3_S, IQ4_NL}, {Q4_K, Q5_K}};
  for (const Format format : kAllFormats) {
    if (!is_float(format)) pairs.emplace_back(format, format);
  }
  return pairs;
}

// A product in FP64, and how far F32 may stray from it.
struct Exact {
  double value = 0;
  double error = 0;
};

// The kernel sums each group exactly. A group's up to four terms are added up with four roundings, and the
// running sum is rounded once for each group, always by at most 2^-24 of the terms' total size.
Exact exact_product(const Matrix& matrix, int row, const cuda::GroupPair* input) {
  Exact product;
  double size = 0;
  const int groups = matrix.columns / kGroupValues;
  for (int g = 0; g < groups; ++g) {
    Group weights;
    visit_format(matrix.format, [&]<Format F>(FormatTag<F>) {
      if constexpr (!is_float(F)) weights = unpack<F>(matrix.row(row), g, kCodebooks);
    });
    for (int half = 0; half < 2; ++half) {
      int products = 0;
      int codes = 0;
      for (int i = 16 * half; i < 16 * half + 16; ++i) {
        products += weights.code(i) * input[g / 2].codes[g % 2 * kGroupValues + i];
        codes += input[g / 2].codes[g % 2 * kGroupValues + i];
      }
      const double scale = input[g / 2].scales[g % 2];
      const double term = scale * weights.scale * weights.multiplier[half] * products;
      const double offset = scale * weights.min_scale * weights.min[half] * codes;
      product.value += term - offset;
      size += std::abs(term) + std::abs(offset);
    }
  }
  product.error = (groups + 4) * 0x1p-24 * size;
  return product;
}

// The slope of silu stays below 1.1, and its own arithmetic costs fewer than 8 roundings.
Exact exact_swiglu(Exact gate, Exact up) {
  const double silu = gate.value / (1 + std::exp(-gate.value));
  const double value = silu * up.value;
  return {value, 1.1 * gate.error * (std::abs(up.value) + up.error) + std::abs(silu) * up.error +
                     8 * 0x1p-24 * std::abs(value)};
}

class GpuFused : public GpuTestWith<FormatPair> {
 protected:
  static constexpr int kWidth = 2560;
  static constexpr size_t kPairs = cuda::group_pairs(kWidth);
  static constexpr size_t kRows = 91;

  struct Result {
    cuda::GroupPair* inner;
    float* output;
  };

  void SetUp() override {
    GpuTest::SetUp();
    if (IsSkipped()) return;
    if (!cuda::has_fused_kernel(launch())) GTEST_SKIP() << "sm_75 keeps the unfused path";
    const auto [first, second] = GetParam();
    inner_width_ = round_up(608, block_size(second).values);
    Random random(1);
    const RandomMatrix gate_and_up(random, first, kWidth, 2 * inner_width_);
    const RandomMatrix down(random, second, inner_width_, kWidth);
    std::vector<uint8_t> bytes = gate_and_up.bytes;
    bytes.insert(bytes.end(), down.bytes.begin(), down.bytes.end());
    const Matrix gate{nullptr, first, kWidth, inner_width_};
    const auto gate_bytes = static_cast<uint32_t>(gate.bytes());
    layout_ = {{gate, gate, {nullptr, second, inner_width_, kWidth}}, gate_bytes, 2 * gate_bytes};
    expert_ = share(bytes);
    input_ = zeros<cuda::GroupPair>(kRows * kPairs);
    cuda::quantize_pairs(launch(), gate, share(random.floats(kRows * kWidth, 2)), kRows, input_);
    // Entry i reads and writes the row that is i from the end.
    reversed_ = zeros<int>(kRows);
    std::iota(std::reverse_iterator(reversed_ + kRows), std::reverse_iterator(reversed_), 0);
  }

  [[nodiscard]] size_t inner_pairs() const { return cuda::group_pairs(inner_width_); }

  Result run(int batch_rows, int prefetch_depth) {
    std::vector<cuda::ExpertBatch> all;
    for (int first = 0; first < static_cast<int>(kRows); first += batch_rows) {
      all.push_back({expert_, first, std::min<int>(batch_rows, static_cast<int>(kRows) - first)});
    }
    const int large = batch_rows > cuda::kSmallBatchRows ? static_cast<int>(all.size()) : 0;
    const cuda::FusedBatches batches{share(all), large, static_cast<int>(all.size()) - large};
    Result result{.inner = zeros<cuda::GroupPair>(kRows * inner_pairs()),
                  .output = zeros<float>(kRows * kWidth)};
    cuda::fused_gate_up(launch(), layout_, Activation::swiglu, batches, input_, reversed_, prefetch_depth,
                        result.inner);
    cuda::fused_down(launch(), layout_, batches, result.inner, reversed_, result.output);
    finish();
    return result;
  }

  int inner_width_ = 0;
  ExpertLayout layout_;
  const uint8_t* expert_ = nullptr;
  cuda::GroupPair* input_ = nullptr;
  int* reversed_ = nullptr;
};

INSTANTIATE_TEST_SUITE_P(, GpuFused, testing::ValuesIn(format_pairs()), [](const auto& info) {
  return std::string(format_name(info.param.first)) + "_with_" + std::string(format_name(info.param.second));
});

TEST_P(GpuFused, GivesTheSameBitsAtBothDepthsAndTileSizesWithinTheBoundOfFp64) {
  const Result result = run(cuda::kFusedBatchRows, 2);
  for (const auto& [batch_rows, depth] :
       {std::pair{cuda::kFusedBatchRows, 1}, {cuda::kSmallBatchRows, 1}, {cuda::kSmallBatchRows, 2}}) {
    const Result other = run(batch_rows, depth);
    EXPECT_TRUE(std::ranges::equal(std::as_bytes(std::span(other.inner, kRows * inner_pairs())),
                                   std::as_bytes(std::span(result.inner, kRows * inner_pairs()))))
        << batch_rows << " rows, depth " << depth;
    EXPECT_TRUE(identical({other.output, kRows * kWidth}, {result.output, kRows * kWidth}))
        << batch_rows << " rows, depth " << depth;
  }

  // The strides are odd, so they meet every place in a tile.
  const Expert expert = layout_.at(expert_);
  for (size_t at = 0; at < kRows * inner_width_; at += 37) {
    const cuda::GroupPair* input = input_ + reversed_[at / inner_width_] * kPairs;
    const auto row = static_cast<int>(at % inner_width_);
    const Exact exact =
        exact_swiglu(exact_product(expert.gate, row, input), exact_product(expert.up, row, input));
    // The kernel quantises its result, to the nearest multiple of a scale that is itself rounded.
    const cuda::GroupPair& pair =
        result.inner[at / inner_width_ * inner_pairs() + row / cuda::GroupPair::kValues];
    const double scale = pair.scales[row / kGroupValues % 2];
    ASSERT_NEAR(scale * pair.codes[row % cuda::GroupPair::kValues], exact.value,
                exact.error + scale * (0.5 + 3 * 127 * 0x1p-24))
        << at;
  }
  for (size_t at = 0; at < kRows * kWidth; at += 37) {
    const cuda::GroupPair* inner = result.inner + reversed_[at / kWidth] * inner_pairs();
    const Exact exact = exact_product(expert.down, static_cast<int>(at % kWidth), inner);
    ASSERT_NEAR(result.output[at], exact.value, exact.error) << at;
  }
}

}  // namespace
}  // namespace strata::test
