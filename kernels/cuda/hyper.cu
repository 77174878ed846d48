// Two kernels. The first multiplies each stream by its columns of `down` and `inject`. The second adds up the
// streams' parts, multiplies by `up` and mixes.
//
// The matrices are small, so the time goes to latency and to reading the vectors. Both kernels therefore hold
// their weights in registers before the vectors exist, and multiply a whole window at once on tensor cores.
#include "kernels/cuda/dequantize.cuh"
#include "kernels/cuda/hyper.h"
#include "kernels/cuda/mma.cuh"

namespace strata::cuda {
namespace {

constexpr int kEight = 8;  // matrix rows that a warp takes
constexpr int kSteps = 3;
constexpr int kWarpGroups = 4 * kSteps;
constexpr int kMostDownWarps = 8;
constexpr int kMostUpWarps = 16;
constexpr int kRegisters = 80;  // so that a block of each kernel fits on a multiprocessor

// Eight rows by up to kWarpGroups groups, in F16. The order of a product's terms is free, so a lane holds
// whole groups: lane l has every fourth of row l / 4, and meets the same groups of vector l / 4.
class Weights {
 public:
  // Rows past the matrix repeat its last. The groups count from `offset`.
  __device__ __forceinline__ Weights(const Matrix& matrix, int first_row, int offset, int first, int end,
                                     const Codebooks& books)
      : first_(first + threadIdx.x % 4), end_(end) {
    const uint8_t* row =
        matrix.row(min(first_row + static_cast<int>(threadIdx.x % kWarp / 4), matrix.rows - 1));
    const int eight_groups_bytes = static_cast<int>(bytes_of(matrix.format, 256));
    for (int step = 1; step < kSteps; ++step) prefetch(row + (offset + group(step)) * eight_groups_bytes / 8);
#pragma unroll
    for (int step = 0; step < kSteps; ++step)
      dequantize_halves(matrix.format, row, offset + group(step), books, pairs_[step]);
  }

  // Vector l / 4 times rows 2 * (l % 4) and the next. Lanes without a vector pass null.
  __device__ __forceinline__ float2 times(const Half* vector) const {
    float sums[2][4] = {};
#pragma unroll
    for (int step = 0; step < kSteps; ++step) {
      const bool counts = vector != nullptr && first_ + 4 * step < end_;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const uint4 x = counts ? reinterpret_cast<const uint4*>(vector)[4 * group(step) + i] : uint4{};
        multiply_add(sums[0], {x.x, 0, x.y, 0}, pairs_[step][4 * i], pairs_[step][4 * i + 1]);
        multiply_add(sums[1], {x.z, 0, x.w, 0}, pairs_[step][4 * i + 2], pairs_[step][4 * i + 3]);
      }
    }
    return {sums[0][0] + sums[1][0], sums[0][1] + sums[1][1]};
  }

 private:
  __device__ int group(int step) const { return min(first_ + 4 * step, end_ - 1); }

  int first_;
  int end_;
  uint32_t pairs_[kSteps][kGroupValues / 2];
};

// The scratch is [rows][streams][the rank, then the shares].
__device__ float* parts_of(float* scratch, Streams shape, int rank, int row, int stream) {
  return scratch +
         (row * shape.streams + stream) * (stream_scratch_floats(shape.streams, rank) / shape.streams);
}

// A block takes eight rows of one stream's columns, which its warps share.
__global__ void __maxnreg__(kRegisters)
    reduce_streams(Streams shape, const __grid_constant__ HyperConnection connection, const Half* normed,
                   float* scratch, const Codebooks* books) {
  __shared__ float2 by_warp[kMostDownWarps][kWarp];
  admit_next();
  const int rank = connection.down.rows;
  const int stream = blockIdx.y;
  const bool injects = blockIdx.x * kEight >= rank;
  const Matrix& matrix = injects ? connection.inject : connection.down;
  const int first_row = injects ? 0 : blockIdx.x * kEight;
  const int groups = shape.width / kGroupValues;
  const int warps = blockDim.x / kWarp;
  const int vector = threadIdx.x % kWarp / 4;

  float2 sum{};
  for (int first = threadIdx.x / kWarp * kWarpGroups; first < groups; first += warps * kWarpGroups) {
    const Weights weights(matrix, first_row, stream * groups, first, groups, *books);
    await_inputs();
    const float2 part = weights.times(
        vector < shape.rows ? normed + (vector * shape.streams + stream) * shape.width : nullptr);
    sum = {sum.x + part.x, sum.y + part.y};
  }
  by_warp[threadIdx.x / kWarp][threadIdx.x % kWarp] = sum;
  __syncthreads();
  const int pair = threadIdx.x % 4 * 2;
  if (threadIdx.x >= 4 * shape.rows || first_row + pair >= matrix.rows) return;
  for (int warp = 1; warp < warps; ++warp)
    sum = {sum.x + by_warp[warp][threadIdx.x].x, sum.y + by_warp[warp][threadIdx.x].y};
  *reinterpret_cast<float2*>(parts_of(scratch, shape, rank, vector, stream) + blockIdx.x * kEight + pair) =
      sum;
}

// Adds up the streams' parts. The first block also writes the shares.
__device__ __forceinline__ void gather_low_rank(Streams shape, const HyperConnection& connection,
                                                float* scratch, Half* low_rank, float* shares) {
  const int rank = connection.down.rows;
  const auto total = [&](int row, int i) {
    float4 sum{};
#pragma unroll 4
    for (int stream = 0; stream < shape.streams; ++stream)
      sum = sum + load_4(parts_of(scratch, shape, rank, row, stream) + i);
    return sum;
  };
  for (int all = 4 * threadIdx.x; all < shape.rows * rank; all += 4 * blockDim.x) {
    const int row = all / rank;
    const float4 x = total(row, all % rank) * (1.0F / shape.streams);
    const float4 y = x * sigmoid_4(x);
    *reinterpret_cast<uint2*>(low_rank + all + row * kRowPadding) = {to_halves(y.x, y.y),
                                                                     to_halves(y.z, y.w)};
  }
  // The last threads are the likeliest to have had nothing to do.
  const int share = blockDim.x - 1 - threadIdx.x;
  if (blockIdx.x > 0 || connection.inject.empty() || share >= shape.rows * shape.streams) return;
  float sum = 0;
#pragma unroll 4
  for (int stream = 0; stream < shape.streams; ++stream)
    sum += parts_of(scratch, shape, rank, share / shape.streams, stream)[rank + share % shape.streams];
  shares[share] = sum;
}

// A block makes one group of the output. A warp takes eight of those channels in one stream.
__global__ void __maxnreg__(kRegisters)
    gate_and_mix(Streams shape, const __grid_constant__ HyperConnection connection, const float* normed,
                 float* scratch, float* shares, Operand output, const Codebooks* books) {
  extern __shared__ uint4 shared[];
  const int rank = connection.down.rows;
  auto* gated = reinterpret_cast<float*>(shared);  // [rows][streams][kGroupValues]
  auto* low_rank = reinterpret_cast<Half*>(gated + shape.rows * shape.streams * kGroupValues);
  const int groups = rank / kGroupValues;
  const int vector = threadIdx.x % kWarp / 4;
  const bool has_vector = vector < shape.rows;

  bool gathered = false;
  for (int item = threadIdx.x / kWarp; item < 4 * shape.streams; item += kMostUpWarps) {
    const int first_row = item / 4 * shape.width + blockIdx.x * kGroupValues + item % 4 * kEight;
    const int pair = threadIdx.x % 4 * 2;
    float2 gates{};
    float2 values{};
    for (int first = 0; first < groups; first += kWarpGroups) {
      const Weights weights(connection.up, first_row, 0, first, groups, *books);
      await_inputs();
      if (has_vector)
        values = *reinterpret_cast<const float2*>(normed + vector * shape.streams * shape.width + first_row +
                                                  pair);
      if (!gathered) {
        gather_low_rank(shape, connection, scratch, low_rank, shares);
        __syncthreads();
        gathered = true;
      }
      const float2 part = weights.times(has_vector ? low_rank + vector * (rank + kRowPadding) : nullptr);
      gates = {gates.x + part.x, gates.y + part.y};
    }
    if (!has_vector) continue;
    *reinterpret_cast<float2*>(gated + vector * shape.streams * kGroupValues + item * kEight + pair) = {
        exact::sigmoid(gates.x) * values.x, exact::sigmoid(gates.y) * values.y};
  }
  __syncthreads();

  const int row = threadIdx.x / 8;
  const int i = threadIdx.x % 8 * 4;
  if (row >= shape.rows) return;
  float4 sum{};
  for (int stream = 0; stream < shape.streams; ++stream)
    sum = sum + load_4(gated + (row * shape.streams + stream) * kGroupValues + i);
  store_4(output, row * shape.width + blockIdx.x * kGroupValues + i, sum * (1.0F / shape.streams));
}

}  // namespace

void read_streams_window(const Queue& queue, Streams shape, const HyperConnection& connection,
                         const Operand& normed, float* scratch, float* shares, const Operand& output) {
  const int rank = connection.down.rows;
  const int groups = shape.width / kGroupValues;
  launch(queue, reduce_streams,
         {dim3(rank / kEight + (connection.inject.empty() ? 0 : 1), shape.streams),
          std::min(kMostDownWarps, ceil_div(groups, kWarpGroups)) * kWarp},
         shape, connection, normed.halves, scratch, queue.codebooks);
  const size_t row_bytes = shape.streams * kGroupValues * sizeof(float) + (rank + kRowPadding) * sizeof(Half);
  launch(queue, gate_and_mix,
         {dim3(groups), std::min(kMostUpWarps, 4 * shape.streams) * kWarp, shape.rows * row_bytes}, shape,
         connection, normed.values, scratch, shares, output, queue.codebooks);
}

}  // namespace strata::cuda
