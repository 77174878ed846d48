// A chunk's dense products. One kernel dequantises the weights to F16, and a second is a plain GEMM. Each sum
// takes its terms in order of column, so the shape of the tiles changes no bit.
#include <cassert>

#include "kernels/cuda/dequantize.cuh"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/segment.cuh"

namespace strata::cuda {
namespace {

constexpr int kUnpackThreads = 128;
constexpr int kDepth = 64;  // A tile's row is then one line of 128 bytes, which eight threads copy.

// This many consecutive blocks take the same weight tile and different input rows, and so share the weights
// in L2. An H200's L2 holds a whole matrix of 35B, and there 1 reads prompts only 3% slower.
constexpr int kRasterGroup = 8;

struct Parts {
  Projection parts[kMostProjections];
};

__device__ __forceinline__ void store_group(Half* to, const uint32_t (&pairs)[kGroupValues / 2]) {
#pragma unroll
  for (int i = 0; i < 4; ++i)
    reinterpret_cast<uint4*>(to)[i] = {pairs[4 * i], pairs[4 * i + 1], pairs[4 * i + 2], pairs[4 * i + 3]};
}

// A thread for each group.
__global__ void unpack_rows(Matrix matrix, const Codebooks* books, Half* output) {
  await_inputs();
  const unsigned groups = matrix.columns / kGroupValues;
  const unsigned index = blockIdx.x * kUnpackThreads + threadIdx.x;
  if (index / groups >= matrix.rows) return;
  uint32_t pairs[kGroupValues / 2];
  dequantize_halves(matrix.format, matrix.row(index / groups), index % groups, *books, pairs);
  store_group(output + static_cast<size_t>(index) * kGroupValues, pairs);
}

// A thread for each segment. The warp transposes its groups in shared memory, so that four neighbouring
// threads write each one's 64 bytes.
__global__ void __launch_bounds__(kUnpackThreads)
    unpack_strips(Matrix matrix, Segment segment, const Codebooks* books, Half* output) {
  __shared__ uint4 by_warp[kUnpackThreads / kWarp][kWarp][5];
  await_inputs();
  const int lane = threadIdx.x % kWarp;
  const unsigned row_segments = segment.in_row(matrix);
  const unsigned first = blockIdx.x * kUnpackThreads + threadIdx.x - lane;
  if (first / kStripRows / row_segments * kStripRows >= matrix.rows) return;
  LoadedSegment weights;
  weights.load(matrix.data, segment, first + lane);

  Half* targets[4];
  int columns_left[4];
#pragma unroll
  for (int i = 0; i < 4; ++i) {
    const unsigned index = first + 8 * i + lane / 4;
    const unsigned row = index / kStripRows / row_segments * kStripRows + index % kStripRows;
    const int column = index / kStripRows % row_segments * segment.values;
    targets[i] = output + static_cast<size_t>(row) * matrix.columns + column + lane % 4 * 8;
    columns_left[i] = row < matrix.rows ? matrix.columns - column : 0;
  }
  auto& groups = by_warp[threadIdx.x / kWarp];
  visit_format(matrix.format, [&]<Format F>(FormatTag<F>) {
#pragma unroll
    for (int column = 0; column < Segment::of(F).values; column += kGroupValues) {
      uint32_t pairs[kGroupValues / 2];
      const auto put = [&](int i, float a, float b) { pairs[i / 2] = round_to_halves(a, b); };
      if constexpr (is_float(F)) {
#pragma unroll
        for (int i = 0; i < kGroupValues; i += 2)
          put(i, weights.value<F>(column + i), weights.value<F>(column + i + 1));
      } else {
        each_pair(weights.group<F>(column / kGroupValues, *books), put);
      }
      __syncwarp();
      store_group(reinterpret_cast<Half*>(groups[lane]), pairs);
      __syncwarp();
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        if (column < columns_left[i])
          *reinterpret_cast<uint4*>(targets[i] + column) = groups[8 * i + lane / 4][lane % 4];
      }
    }
  });
}

// A block computes kInputs rows of the output by kWeights of its columns, and a warp a square of kSide.
template <int kInputRows, int kWeightRows, int kWarpSide, int kStageCount>
struct TileShape {
  static constexpr int kInputs = kInputRows;
  static constexpr int kWeights = kWeightRows;
  static constexpr int kSide = kWarpSide;
  static constexpr int kStages = kStageCount;
  static constexpr int kThreads = kInputs / kSide * (kWeights / kSide) * kWarp;

  struct Stage {
    Swizzled<kInputs, kDepth> inputs;
    Swizzled<kWeights, kDepth> weights;
  };
  static constexpr int kBytes = kStages * sizeof(Stage);
};

using NarrowTile = TileShape<32, 32, 16, 8>;
using SmallTile = TileShape<64, 64, 32, 3>;
using SquareTile = TileShape<128, 128, 64, 2>;
using WideTile = TileShape<256, 128, 64, 2>;
static_assert(std::max(NarrowTile::kBytes, SquareTile::kBytes) <= kBlockSharedBytes &&
              WideTile::kBytes <= kLargerBlockSharedBytes);

// Copies kRows rows of an F16 matrix to shared memory, with eight threads to a row. Rows past the end are
// clamped to the last, and columns past the end are zero.
template <int kRows, int kThreads>
class Panel {
 public:
  __device__ Panel(const Half* matrix, int columns, int first_row, int rows) : columns_(columns) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      const size_t row = min(first_row + static_cast<int>(threadIdx.x / 8) + i * kAtOnce, rows - 1);
      starts_[i] = matrix + row * columns + threadIdx.x % 8 * 8;
    }
  }

  __device__ __forceinline__ void copy(Swizzled<kRows, kDepth>& panel, int column) const {
    Half* to = panel.at(threadIdx.x / 8, threadIdx.x % 8 * 8);
    if (column + threadIdx.x % 8 * 8 < columns_) {
#pragma unroll
      for (int i = 0; i < kCopies; ++i) copy_16(to + i * kAtOnce * kDepth, starts_[i] + column);
    } else {
#pragma unroll
      for (int i = 0; i < kCopies; ++i) *reinterpret_cast<uint4*>(to + i * kAtOnce * kDepth) = {};
    }
  }

 private:
  static constexpr int kAtOnce = kThreads / 8;
  static constexpr int kCopies = kRows / kAtOnce;

  const Half* starts_[kCopies];
  int columns_;
};

template <class Shape>
__global__ void __launch_bounds__(Shape::kThreads, 256 / Shape::kThreads)
    multiply_halves(const __grid_constant__ Parts all, const Half* input, int rows) {
  constexpr int kSide = Shape::kSide;
  extern __shared__ __align__(128) uint4 shared[];
  auto* stages = reinterpret_cast<typename Shape::Stage*>(shared);
  await_inputs();
  const int first_row = (blockIdx.z * gridDim.x + blockIdx.x) * Shape::kInputs;
  if (first_row >= rows) return;
  int index = 0;
  int first_matrix_row = blockIdx.y * Shape::kWeights;
  while (first_matrix_row >= all.parts[index].matrix.rows)
    first_matrix_row -= round_up(all.parts[index++].matrix.rows, Shape::kWeights);
  const Matrix& matrix = all.parts[index].matrix;
  const int stride = all.parts[index].stride;

  const Panel<Shape::kInputs, Shape::kThreads> inputs(input, matrix.columns, first_row, rows);
  const Panel<Shape::kWeights, Shape::kThreads> weights(reinterpret_cast<const Half*>(matrix.data),
                                                        matrix.columns, first_matrix_row, matrix.rows);
  const unsigned steps = ceil_div(matrix.columns, kDepth);
  const auto fill = [&](unsigned step) {
    if (step < steps) {
      inputs.copy(stages[step % Shape::kStages].inputs, step * kDepth);
      weights.copy(stages[step % Shape::kStages].weights, step * kDepth);
    }
    commit_copies();
  };
  const int lane = threadIdx.x % kWarp;
  const int warp_row = threadIdx.x / kWarp / (Shape::kWeights / kSide) * kSide;
  const int warp_column = threadIdx.x / kWarp % (Shape::kWeights / kSide) * kSide;
  float sums[kSide / 16][kSide / 8][4] = {};

  for (int step = 0; step < Shape::kStages - 1; ++step) fill(step);
  for (unsigned step = 0; step < steps; ++step) {
    await_copies_but<Shape::kStages - 2>();
    __syncthreads();
    fill(step + Shape::kStages - 1);
    auto& stage = stages[step % Shape::kStages];
#pragma unroll
    for (int k = 0; k < kDepth; k += 16) {
      uint32_t a[kSide / 16][4];
#pragma unroll
      for (int m = 0; m < kSide / 16; ++m)
        load_fragments(a[m], stage.inputs.at(warp_row + lane % 16, k + lane / 16 * 8) + 16 * m * kDepth);
#pragma unroll
      for (int n = 0; n < kSide / 8; n += 2) {
        uint32_t b[4];
        load_fragments(b, stage.weights.at(warp_column + lane / 16 * 8 + lane % 8, k + lane / 8 % 2 * 8) +
                              8 * n * kDepth);
#pragma unroll
        for (int m = 0; m < kSide / 16; ++m) {
          multiply_add(sums[m][n], a[m], b[0], b[1]);
          multiply_add(sums[m][n + 1], a[m], b[2], b[3]);
        }
      }
    }
  }

  const bool in_pairs = (stride | matrix.rows) % 2 == 0;
#pragma unroll
  for (int eight = 0; eight < kSide / 8; ++eight) {
    const int row = first_row + warp_row + 8 * eight + lane / 4;
    if (row >= rows) break;
    float* to = all.parts[index].output + static_cast<size_t>(row) * stride;
#pragma unroll
    for (int n = 0; n < kSide / 8; ++n) {
      const int at = first_matrix_row + warp_column + 8 * n + lane % 4 * 2;
      const float* pair = sums[eight / 2][n] + eight % 2 * 2;
      if (at >= matrix.rows) break;
      if (in_pairs) {
        *reinterpret_cast<float2*>(to + at) = {pair[0], pair[1]};
      } else {
        to[at] = pair[0];
        if (at + 1 < matrix.rows) to[at + 1] = pair[1];
      }
    }
  }
}

template <class Shape>
dim3 grid_for(const Parts& all, int rows) {
  int tiles = 0;
  for (const Projection& part : all.parts) tiles += ceil_div(part.matrix.rows, Shape::kWeights);
  const int row_tiles = ceil_div(rows, Shape::kInputs);
  return dim3(std::min(kRasterGroup, row_tiles), tiles, ceil_div(row_tiles, kRasterGroup));
}

// Large tiles read least, but there must be enough of them to fill the card. Where a multiprocessor has room
// for only one square tile, a wide one gives it twice the warps: in the desktop profile 35B then reads
// prompts 5% faster. Where even small tiles are too few, the time goes to waiting for each step's columns, so
// narrow ones have many steps in flight.
void multiply(const LaunchContext& context, const Parts& all, const Half* input, int rows) {
  const auto run = [&]<class Shape>(Shape) {
    launch(context, multiply_halves<Shape>,
           {grid_for<Shape>(all, rows), Shape::kThreads, Shape::kBytes, context.block_shared_bytes}, all,
           input, rows);
  };
  const int squares = grid_for<SquareTile>(all, rows).y * ceil_div(rows, SquareTile::kInputs);
  if (squares == 0) return;
  if (grid_for<SmallTile>(all, rows).y * ceil_div(rows, SmallTile::kInputs) <= context.multiprocessors / 2)
    return run(NarrowTile{});
  if (squares < context.multiprocessors) return run(SmallTile{});
  const bool wide = blocks_that_fit(context, SquareTile::kBytes) == 1 &&
                    context.block_shared_bytes >= WideTile::kBytes && squares >= 2 * context.multiprocessors;
  wide ? run(WideTile{}) : run(SquareTile{});
}

// `count` rows from `first` on, which is a multiple of 32.
Matrix unpack(const LaunchContext& context, Matrix matrix, int first, int count, Half* output) {
  const Segment segment = Segment::of(matrix.format);
  matrix.data = matrix.interleaved ? matrix.data + segment.offset(first * segment.in_row(matrix), 0)
                                   : matrix.row(first);
  matrix.rows = count;
  if (matrix.interleaved) {
    const int segments = round_up(count, kStripRows) * segment.in_row(matrix);
    launch(context, unpack_strips, {dim3(ceil_div(segments, kUnpackThreads)), kUnpackThreads}, matrix,
           segment, context.codebooks, output);
  } else {
    launch(context, unpack_rows,
           {dim3(ceil_div(count * (matrix.columns / kGroupValues), kUnpackThreads)), kUnpackThreads}, matrix,
           context.codebooks, output);
  }
  return {reinterpret_cast<const uint8_t*>(output), Format::F16, matrix.columns, count};
}

}  // namespace

void matmul(const LaunchContext& context, std::span<const Projection> projections, const Half* input,
            int rows, std::span<Half> scratch) {
  Parts all{};
  Projection* part = all.parts;
  std::span<Half> room = scratch;
  for (const auto& [matrix, output, stride, skipped] : projections) {
    if (matrix.format == Format::F16 && !matrix.interleaved) {
      *part++ = {matrix, output, stride};
      continue;
    }
    for (int first = 0; first < matrix.rows;) {
      const size_t fitting = room.size() / matrix.columns / kLeastScratchRows * kLeastScratchRows;
      assert(fitting > 0 || room.size() < scratch.size());
      if (const int count = static_cast<int>(std::min<size_t>(matrix.rows - first, fitting)); count > 0) {
        *part++ = {unpack(context, matrix, first, count, room.data()), output + first, stride};
        room = room.subspan(static_cast<size_t>(count) * matrix.columns);
        first += count;
      }
      if (first == matrix.rows) break;
      multiply(context, std::exchange(all, {}), input, rows);
      part = all.parts;
      room = scratch;
    }
  }
  multiply(context, all, input, rows);
}

}  // namespace strata::cuda
