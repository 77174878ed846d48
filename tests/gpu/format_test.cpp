// Every tensor format through the decode, prefill and expert kernels.
#include <cmath>

#include "engine/backend/cuda/expert_check.h"
#include "kernels/cpu/kernels.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/residual.h"
#include "tests/gpu/gpu_test.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

class GpuFormat : public GpuTestWith<Format> {
 protected:
  // The nearest length that the format can hold.
  static int whole(int values) { return round_up(values, block_size(GetParam()).values); }

  Matrix random_matrix(int columns, int rows) {
    const RandomMatrix made(random_, GetParam(), columns, rows);
    return {share(made.bytes), GetParam(), columns, rows};
  }

  Matrix interleaved(Matrix matrix) {
    auto* data = zeros<uint8_t>(interleaved_bytes(matrix));
    std::copy_n(matrix.data, matrix.bytes(), data);
    interleave(matrix, data);
    return {data, matrix.format, matrix.columns, matrix.rows, true};
  }

  // `error_of(weight, input index)` bounds what rounding may add for each term.
  template <class ErrorOf>
  static void expect_product(const Matrix& matrix, const std::vector<float>& inputs, const float* outputs,
                             ErrorOf error_of) {
    std::vector<float> weights(matrix.columns);
    for (int i = 0; i < matrix.rows; ++i) {
      dequantize(matrix.format, matrix.row(i), weights);
      for (size_t row = 0; row < inputs.size() / weights.size(); ++row) {
        double sum = 0;
        double error = 0;
        for (size_t j = 0; j < weights.size(); ++j) {
          const double term = static_cast<double>(weights[j]) * inputs[row * weights.size() + j];
          sum += term;
          error += error_of(term);
        }
        ASSERT_NEAR(outputs[row * matrix.rows + i], sum, error) << "matrix row " << i << ", input " << row;
      }
    }
  }

  // Multiples of 1/32 that reach 127/32 in every group, which both int8 and F16 hold exactly.
  std::vector<float> exact_inputs(size_t count) {
    std::vector<float> inputs(count);
    for (size_t i = 0; i < count; ++i)
      inputs[i] = static_cast<float>(i % kGroupValues == 5 ? 127 : random_.below(255) - 127) / 32;
    return inputs;
  }

  Random random_{static_cast<uint64_t>(GetParam())};
};

INSTANTIATE_TEST_SUITE_P(, GpuFormat, testing::ValuesIn(kAllFormats),
                         [](const auto& info) { return std::string(format_name(info.param)); });

TEST_P(GpuFormat, ExpertsGiveTheCpusBits) {
  for (const auto& [width, inner] : {std::pair{whole(32), whole(96)}, {2560, whole(640)}}) {
    const Format format = GetParam();
    const Expert shapes{
        {nullptr, format, width, inner}, {nullptr, format, width, inner}, {nullptr, format, inner, width}};
    const auto bytes = static_cast<uint32_t>(shapes.gate.bytes());
    const std::vector<uint8_t> expert =
        random_.weights(format, size_t{3} * width * inner, 2 / std::sqrt(static_cast<float>(width)));
    for (const size_t rows : {1, 3, kMaxWindow}) {
      EXPECT_TRUE(cuda::gives_same_bits(gpu(), {shapes, bytes, 2 * bytes, 3 * bytes}, Activation::swiglu,
                                        expert.data(), random_.floats(rows * width, 3)))
          << rows << " rows of " << width;
    }
  }
}

TEST_P(GpuFormat, WindowProductsAreExactButForTheirSums) {
  for (const auto& [columns, height] : {std::pair{whole(352), 77}, {2560, 3}, {10240, 5}}) {
    const Matrix matrix = random_matrix(columns, height);
    for (const size_t rows : {1, 2, 5, 7}) {
      const std::vector<float> inputs = exact_inputs(rows * columns);
      const cuda::Projection product{interleaved(matrix), zeros<float>(rows * height)};
      const cuda::Operand operand{
          .values = share(inputs),
          .quantized = {zeros<int8_t>(inputs.size()), zeros<cuda::GroupScale>(inputs.size() / kGroupValues)}};
      cuda::convert_operand(launch(), operand, inputs.size());
      cuda::matvec(launch(), {&product, 1}, operand, static_cast<int>(rows));

      // A small card gives each block more rows.
      cuda::LaunchContext small_card = launch();
      small_card.multiprocessors = 1;
      const cuda::Projection crowded{product.matrix, zeros<float>(rows * height)};
      cuda::matvec(small_card, {&crowded, 1}, operand, static_cast<int>(rows));
      finish();
      EXPECT_TRUE(std::equal(product.output, product.output + rows * height, crowded.output));

      // A term passes through fewer than 32 roundings to F32.
      expect_product(matrix, inputs, product.output,
                     [](double term) { return std::abs(term) * 32 * 0x1p-24; });
    }
  }
}

TEST_P(GpuFormat, ChunkProductsAreExactButForRoundingWeightsToHalves) {
  const Matrix matrix = random_matrix(whole(352), 133);
  const size_t rows = 147;
  const std::vector<float> inputs = exact_inputs(rows * matrix.columns);
  std::vector<cuda::Half> halves(inputs.size());
  std::ranges::transform(inputs, halves.begin(), cpu::float_to_half);
  const cuda::Projection product{interleaved(matrix), zeros<float>(rows * matrix.rows)};
  const size_t room = size_t{256} * matrix.columns;
  cuda::matmul(launch(), {&product, 1}, share(halves), rows, {zeros<cuda::Half>(room), room});
  finish();
  expect_product(matrix, inputs, product.output, [](double term) { return std::abs(term) * 0x1p-11; });
}

TEST_P(GpuFormat, ChunkProductsHaveTheSameBitsWithAnyTilesOrderAndScratch) {
  const int columns = whole(192);
  const size_t rows = 1100;
  std::vector<cuda::Half> halves(rows * columns);
  std::ranges::transform(random_.floats(halves.size()), halves.begin(), cpu::float_to_half);
  const cuda::Half* input = share(halves);

  // The first two matrices share each row of the results, which has one more place that nothing writes.
  const Matrix matrices[] = {random_matrix(columns, 134), random_matrix(columns, 1),
                             random_matrix(columns, 3)};
  const auto results_with = [&](size_t scratch_rows, int multiprocessors, int shared_bytes,
                                const Matrix& first) {
    cuda::LaunchContext card = launch();
    card.multiprocessors = multiprocessors;
    card.multiprocessor_shared_bytes = shared_bytes;
    const size_t scratch_halves = scratch_rows * columns;
    auto* results = zeros<float>(rows * (136 + 3));
    const cuda::Projection products[] = {
        {first, results, 136}, {}, {matrices[1], results + 134, 136}, {matrices[2], results + rows * 136}};
    cuda::matmul(card, products, input, rows, {zeros<cuda::Half>(scratch_halves), scratch_halves});
    finish();
    return std::vector(results, results + rows * (136 + 3));
  };
  const std::vector<float> expected = results_with(512, 1000, 200 << 10, matrices[0]);
  EXPECT_TRUE(results_with(cuda::kLeastScratchRows, 1, 200 << 10, interleaved(matrices[0])) == expected);
  EXPECT_TRUE(results_with(cuda::kLeastScratchRows, 1, 100 << 10, matrices[0]) == expected);
}

TEST_P(GpuFormat, DequantizedRowsAreTheStoredValues) {
  const Matrix table = random_matrix(whole(160), 9);
  std::vector<float> expected(static_cast<size_t>(table.rows) * table.columns);
  dequantize(table.format, table.data, expected);
  auto* found = zeros<float>(expected.size());
  cuda::dequantize_rows(launch(), table, 1, found);
  finish();
  for (size_t i = 0; i < expected.size(); ++i) ASSERT_EQ(found[i], expected[i]) << i;
}

}  // namespace
}  // namespace strata::test
