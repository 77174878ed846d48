// The experts of a chunk in F16, where the fused kernel does not take them. A block computes kBatchRows input
// rows by kTileRows matrix rows. For each kDepth columns its threads unpack one group of weights each into
// shared memory, while the input's columns are copied there.
#include "kernels/cuda/dequantize.cuh"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/mma.cuh"
#include "kernels/exact.h"

namespace strata::cuda {
namespace {

// With this shape each thread unpacks one group at a time, and the tiles fill the 48 KiB of static arrays.
constexpr int kThreads = 256;
constexpr int kTileRows = 128;
constexpr int kDepth = 64;

static_assert(kTileRows * kDepth == kThreads * kGroupValues && kBatchRows == kTileRows);

// A warp takes 32 matrix rows and every other slice of 16 input rows, so that a short batch leaves the warps
// evenly loaded.
constexpr int kSlices = kBatchRows / 16 / 2;

struct GroupedParts {
  GroupedProjection parts[2];
};

// blockIdx.x runs over the tiles of all the matrices, so that concurrent blocks find their input rows in L2.
__global__ void __launch_bounds__(kThreads, 2)
    multiply_batches(const __grid_constant__ GroupedParts all, const Half* input, const ExpertBatch* batches,
                     const Codebooks* books) {
  __shared__ Swizzled<kBatchRows, kDepth> both_inputs[2];  // double-buffered
  __shared__ Swizzled<kTileRows, kDepth> weights;
  static_assert(sizeof both_inputs + sizeof weights <= kBlockSharedBytes);
  await_inputs();

  int index = 0;
  int first_matrix_row = blockIdx.x * kTileRows;
  while (first_matrix_row >= all.parts[index].projection.matrix.rows) {
    first_matrix_row -= round_up(all.parts[index++].projection.matrix.rows, kTileRows);
  }
  const GroupedProjection& grouped = all.parts[index];
  const Projection& projection = grouped.projection;
  Matrix matrix = projection.matrix;
  const ExpertBatch batch = batches[blockIdx.y];
  matrix.data = batch.expert + grouped.offset;

  // Two threads dequantise each weight row, and eight copy each input row. Rows past the end are clamped to
  // the last, and their results are not stored.
  const int my_row = threadIdx.x / 2;
  const int my_column = threadIdx.x % 2 * kGroupValues;
  const uint8_t* weight_row = matrix.row(min(first_matrix_row + my_row, matrix.rows - 1));
  constexpr int kCopies = kBatchRows * 8 / kThreads;
  int input_rows[kCopies];
#pragma unroll
  for (int i = 0; i < kCopies; ++i) {
    const int entry =
        batch.first + min(static_cast<int>(threadIdx.x / 8) + i * kThreads / 8, batch.count - 1);
    input_rows[i] = grouped.gather != nullptr ? grouped.gather[entry] : entry;
  }
  const auto copy_inputs = [&](int column) {
    const int piece = threadIdx.x % 8 * 8;
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (column + piece >= matrix.columns || i * kThreads / 8 >= batch.count) break;
      copy_16(both_inputs[column / kDepth % 2].at(threadIdx.x / 8, piece) + i * kThreads / 8 * kDepth,
              input + static_cast<size_t>(input_rows[i]) * matrix.columns + column + piece);
    }
  };
  copy_inputs(0);

  const int lane = threadIdx.x % kWarp;
  const int warp_slice = threadIdx.x / kWarp / 4;
  const int warp_row = threadIdx.x / kWarp % 4 * 32;
  float sums[kSlices][4][4] = {};

  for (int column = 0; column < matrix.columns; column += kDepth) {
    if (column + my_column < matrix.columns) {
      uint32_t pairs[kGroupValues / 2];
      dequantize_halves(matrix.format, weight_row, (column + my_column) / kGroupValues, *books, pairs);
#pragma unroll
      for (int i = 0; i < kGroupValues / 2; i += 4) {
        *reinterpret_cast<uint4*>(weights.at(my_row, my_column + 2 * i)) = {pairs[i], pairs[i + 1],
                                                                            pairs[i + 2], pairs[i + 3]};
      }
    }
    await_copies();
    __syncthreads();
    Swizzled<kBatchRows, kDepth>& inputs = both_inputs[column / kDepth % 2];
    copy_inputs(column + kDepth);

#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      if (column + k >= matrix.columns) break;
      uint32_t b[2][4];
#pragma unroll
      for (int i = 0; i < 2; ++i) {
        load_fragments(
            b[i], weights.at(warp_row + lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * 8) + 16 * i * kDepth);
      }
#pragma unroll
      for (int s = 0; s < kSlices; ++s) {
        const int slice_row = (2 * s + warp_slice) * 16;
        if (slice_row >= batch.count) break;
        uint32_t a[4];
        load_fragments(a, inputs.at(lane % 16, k + lane / 16 * 8) + slice_row * kDepth);
#pragma unroll
        for (int n = 0; n < 4; ++n) multiply_add(sums[s][n], a, b[n / 2][n % 2 * 2], b[n / 2][n % 2 * 2 + 1]);
      }
    }
    __syncthreads();
  }

#pragma unroll
  for (int eight = 0; eight < 2 * kSlices; ++eight) {
    const int row = (eight / 2 * 2 + warp_slice) * 16 + eight % 2 * 8 + lane / 4;
    if (row >= batch.count) break;
    const int to = grouped.scatter != nullptr ? grouped.scatter[batch.first + row] : batch.first + row;
    float* output = projection.output + static_cast<size_t>(to) * projection.stride;
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int at = first_matrix_row + warp_row + i / 2 * 8 + lane % 4 * 2 + i % 2;
      if (at >= matrix.rows) continue;
      const float bias = grouped.bias_offset != 0
                             ? reinterpret_cast<const float*>(batch.expert + grouped.bias_offset)[at]
                             : 0;
      output[at] = sums[eight / 2][i / 2][eight % 2 * 2 + i % 2] + bias;
    }
  }
}

}  // namespace

void matmul_grouped(const LaunchContext& context, std::span<const GroupedProjection> projections,
                    const Half* input, const ExpertBatch* batches, int batch_count) {
  GroupedParts all{};
  std::copy(projections.begin(), projections.end(), all.parts);
  int tiles = 0;
  for (const GroupedProjection& part : projections) tiles += ceil_div(part.projection.matrix.rows, kTileRows);
  if (batch_count > 0)
    launch(context, multiply_batches, {dim3(tiles, batch_count), kThreads}, all, input, batches,
           context.codebooks);
}

}  // namespace strata::cuda
