// A decode window's hyper-connection is two kernels. The first multiplies each stream by its columns of
// `down` and `inject`. The second adds up the streams' partial sums, multiplies by `up` and mixes.
//
// The matrices are small, so the time goes to latency and to reading the vectors. Both kernels therefore load
// their weights into registers while the previous kernel still runs, and multiply a whole window at once on
// tensor cores.
#include "kernels/cuda/dequantize.cuh"
#include "kernels/cuda/hyper.h"
#include "kernels/cuda/mma.cuh"

namespace strata::cuda {
namespace {

constexpr int kWarpRows = 8;     // matrix rows that a warp takes, which is the n of an MMA
constexpr int kRowPadding = 32;  // halves after each vector in shared memory, to avoid bank conflicts

// The groups of a row that a warp holds in registers. In F16 that is a whole row of Flash-Next's `up`, and at
// 64 registers a card with 48 multiprocessors holds all the blocks of either kernel at once.
constexpr int warp_groups(bool plain) { return plain ? 10 : 8; }
constexpr int kMostThreads = 1024;
constexpr size_t kMostVectorBytes = kBlockSharedBytes - (kMostThreads * sizeof(float2));
static_assert(kMostStreamWidth <= kMostThreads / kWarp * warp_groups(false) * kGroupValues);

// Eight rows by up to kWarpGroups groups of weights, as F16 MMA fragments. Lane l holds a quarter of row l /
// 4, and loads the same columns of vector l / 4. Any assignment of columns to lanes gives the dot product, so
// a lane takes what is cheapest to load: every fourth group of a block format, or every fourth 16-byte piece
// of F16 (kPlain).
template <bool kPlain>
class Weights {
 public:
  static constexpr int kWarpGroups = warp_groups(kPlain);

  // The groups from `first` on, where the last before `end` stands in for any beyond. Rows past the matrix
  // are clamped to its last.
  __device__ __forceinline__ Weights(const Matrix& matrix, int first_row, int first, int end,
                                     const Codebooks& books) {
    const int row = min(first_row + static_cast<int>(threadIdx.x % kWarp / 4), matrix.rows - 1);
    if constexpr (kPlain) {
      const auto* pieces =
          reinterpret_cast<const uint4*>(matrix.data) + row * (matrix.columns / 8) + threadIdx.x % 4;
#pragma unroll
      for (int i = 0; i < kWarpGroups; ++i) {
        const uint4 stored = __ldcs(pieces + 4 * min(first + i, end - 1));
        memcpy(&pairs_[i / 4][i % 4 * 4], &stored, sizeof stored);
      }
    } else {
#pragma unroll
      for (int step = 0; step < kWarpGroups / 4; ++step)
        dequantize_halves(matrix.format, matrix.row(row), min(first + piece(4 * step) / 4, end - 1), books,
                          pairs_[step]);
    }
  }

  // Lane l returns the dot products of its `vector` with row 2 * (l % 4) and the next. The vector is in
  // shared memory, starts at the first group, and is zero past the last.
  __device__ __forceinline__ float2 times(const Half* vector) const {
    float sums[2][4] = {};
#pragma unroll
    for (int i = 0; i < kWarpGroups; ++i) {
      const uint4 x = reinterpret_cast<const uint4*>(vector)[piece(i)];
      const uint32_t* pairs = &pairs_[i / 4][i % 4 * 4];
      multiply_add(sums[0], {x.x, 0, x.y, 0}, pairs[0], pairs[1]);
      multiply_add(sums[1], {x.z, 0, x.w, 0}, pairs[2], pairs[3]);
    }
    return {sums[0][0] + sums[1][0], sums[0][1] + sums[1][1]};
  }

 private:
  // Where this lane's i-th eight values are among the warp's.
  __device__ static int piece(int i) {
    const int quarter = threadIdx.x % 4;
    return kPlain ? 4 * i + quarter : i / 4 * 16 + 4 * quarter + i % 4;
  }

  uint32_t pairs_[ceil_div(kWarpGroups, 4)][kGroupValues / 2];
};

// The halves from one vector in shared memory to the next.
__host__ __device__ constexpr int vector_pitch(int length, bool plain) {
  return round_up(length, warp_groups(plain) * kGroupValues) + kRowPadding;
}

// The row of the window whose vector this lane multiplies. Lanes without one repeat the last.
__device__ int my_vector(Streams shape) {
  return min(static_cast<int>(threadIdx.x % kWarp / 4), shape.rows - 1);
}

bool is_plain(const Matrix& matrix) { return matrix.empty() || matrix.format == Format::F16; }

// One stream's partial sums in the scratch, which is [rows][streams][rank + kMostStreams]: those of `down`,
// then those of `inject`.
__device__ float* partial_sums(float* scratch, Streams shape, int rank, int row, int stream) {
  return scratch + (row * shape.streams + stream) * (rank + kMostStreams);
}

// A block multiplies eight matrix rows by one stream, and its warps split the columns.
template <bool kPlain>
__global__ void __launch_bounds__(kMostThreads)
    reduce_streams(Streams shape, const __grid_constant__ HyperConnection connection, const Half* normed,
                   float* scratch, const Codebooks* books) {
  constexpr int kWarpGroups = warp_groups(kPlain);
  extern __shared__ uint4 shared[];  // the vectors
  __shared__ float2 by_warp[kMostThreads / kWarp][kWarp];

  const int rank = connection.down.rows;
  const int stream = blockIdx.y;
  const bool injects = blockIdx.x * kWarpRows >= rank;
  const Matrix& matrix = injects ? connection.inject : connection.down;
  const int first_row = injects ? 0 : blockIdx.x * kWarpRows;
  const int groups = shape.width / kGroupValues;
  const int first = threadIdx.x / kWarp * kWarpGroups;
  const int pitch = vector_pitch(shape.width, kPlain) / 8;
  const Weights<kPlain> weights(matrix, first_row, stream * groups + first, (stream + 1) * groups, *books);
  await_inputs();

#pragma unroll 1
  for (int row = 0; row < shape.rows; ++row) {
    const auto* from = reinterpret_cast<const uint4*>(normed + (row * shape.streams + stream) * shape.width);
#pragma unroll
    for (int step = 0; step < 4 * kWarpGroups; step += kWarp) {
      const int i = 4 * first + step + threadIdx.x % kWarp;
      if (i < 4 * (first + kWarpGroups))
        i < 4 * groups ? copy_through_l1(shared + row * pitch + i, from + i)
                       : void(shared[row * pitch + i] = {});
    }
  }
  await_copies();
  __syncwarp();
  float2 sum = weights.times(reinterpret_cast<const Half*>(shared + my_vector(shape) * pitch + 4 * first));
  by_warp[threadIdx.x / kWarp][threadIdx.x % kWarp] = sum;
  __syncthreads();
  const int pair = threadIdx.x % 4 * 2;
  if (threadIdx.x >= 4 * shape.rows || first_row + pair >= matrix.rows) return;
#pragma unroll 1
  for (int warp = 1; warp < blockDim.x / kWarp; ++warp)
    sum = {sum.x + by_warp[warp][threadIdx.x].x, sum.y + by_warp[warp][threadIdx.x].y};
  *reinterpret_cast<float2*>(partial_sums(scratch, shape, rank, threadIdx.x / 4, stream) +
                             blockIdx.x * kWarpRows + pair) = sum;
}

// The sum over the streams of two neighbouring partial sums.
__device__ __forceinline__ float2 add_streams(const float* first, int streams, int stride) {
  float2 sum{};
#pragma unroll 1
  for (int stream = 0; stream < streams; stream += 4) {
    float2 parts[4];
#pragma unroll
    for (int i = 0; i < 4; ++i)
      parts[i] =
          stream + i < streams ? *reinterpret_cast<const float2*>(first + (stream + i) * stride) : float2{};
#pragma unroll
    for (const float2 part : parts) sum = {sum.x + part.x, sum.y + part.y};
  }
  return sum;
}

// A block makes one group of the output. A warp takes eight of those channels in one stream. Block 0 also
// writes `stream_gates`.
template <bool kPlain>
__global__ void __launch_bounds__(kMostThreads)
    gate_and_mix(Streams shape, const __grid_constant__ HyperConnection connection, const float* normed,
                 float* scratch, float* stream_gates, Operand output, const Codebooks* books) {
  constexpr int kWarpGroups = warp_groups(kPlain);
  extern __shared__ uint4 shared[];
  const int rank = connection.down.rows;
  const int pitch = vector_pitch(rank, kPlain);
  auto* gated = reinterpret_cast<float*>(shared);  // [rows][streams][kGroupValues]
  auto* low_rank = reinterpret_cast<Half*>(gated + shape.rows * shape.streams * kGroupValues);
  const int warp = threadIdx.x / kWarp;
  const int first_row = warp / 4 * shape.width + blockIdx.x * kGroupValues + warp % 4 * kWarpRows;
  const Weights<kPlain> weights(connection.up, first_row, 0, rank / kGroupValues, *books);
  const int first_row_of_window = 2 * threadIdx.x / pitch;
  await_inputs();

  const int pair = threadIdx.x % 4 * 2;
  const float2 values = *reinterpret_cast<const float2*>(
      normed + my_vector(shape) * shape.streams * shape.width + first_row + pair);
#pragma unroll 1
  for (int at = 2 * threadIdx.x, row = first_row_of_window; row < shape.rows;
       at += 2 * blockDim.x, row = at / pitch) {
    const int i = at - row * pitch;
    const bool is_gate =
        i >= rank && i < rank + shape.streams && blockIdx.x == 0 && !connection.inject.empty();
    float2 sum{};
    if (i < rank || is_gate)
      sum = add_streams(partial_sums(scratch, shape, rank, row, 0) + i, shape.streams, rank + kMostStreams);
    if (is_gate) {
      float* to = stream_gates + row * shape.streams + i - rank;
      to[0] = std::exchange(sum.x, 0);
      if (i + 1 < rank + shape.streams) to[1] = sum.y;
      sum.y = 0;
    }
    const float2 x{__fdividef(sum.x, shape.streams), __fdividef(sum.y, shape.streams)};
    *reinterpret_cast<uint32_t*>(low_rank + at) = to_halves(x.x * sigmoid(x.x), x.y * sigmoid(x.y));
  }
  __syncthreads();

  const Half* vector = low_rank + my_vector(shape) * pitch;
  float2 gates = weights.times(vector);
#pragma unroll 1
  for (int first = kWarpGroups; first < rank / kGroupValues; first += kWarpGroups) {
    const float2 part = Weights<kPlain>(connection.up, first_row, first, rank / kGroupValues, *books)
                            .times(vector + first * kGroupValues);
    gates = {gates.x + part.x, gates.y + part.y};
  }
  if (threadIdx.x % kWarp / 4 < shape.rows) {
    *reinterpret_cast<float2*>(gated + my_vector(shape) * shape.streams * kGroupValues + warp * kWarpRows +
                               pair) = {sigmoid(gates.x) * values.x, sigmoid(gates.y) * values.y};
  }
  __syncthreads();

  const int row = threadIdx.x / 8;
  const int i = threadIdx.x % 8 * 4;
  if (row >= shape.rows) return;
  float4 sum{};
#pragma unroll 1
  for (int stream = 0; stream < shape.streams; ++stream)
    sum = sum + load_4(gated + (row * shape.streams + stream) * kGroupValues + i);
  store_4(output, row * shape.width + blockIdx.x * kGroupValues + i, sum * __fdividef(1, shape.streams));
}

}  // namespace

void hyper_connection_window(const LaunchContext& context, Streams shape, const HyperConnection& connection,
                             const Operand& normed, float* scratch, float* stream_gates,
                             const Operand& output) {
  const int rank = connection.down.rows;
  const int groups = shape.width / kGroupValues;
  const bool plain = is_plain(connection.down) && is_plain(connection.inject);
  const int warps = ceil_div(groups, warp_groups(plain));
  const size_t vector_bytes = vector_pitch(shape.width, plain) * sizeof(Half);
  const int at_once = static_cast<int>(kMostVectorBytes / vector_bytes);
  for (int done = 0; done < shape.rows; done += at_once) {
    const Streams part{std::min(at_once, shape.rows - done), shape.streams, shape.width};
    launch(context, plain ? reduce_streams<true> : reduce_streams<false>,
           {dim3(rank / kWarpRows + (connection.inject.empty() ? 0 : 1), shape.streams), warps * kWarp,
            part.rows * vector_bytes},
           part, connection, normed.halves + done * shape.streams * shape.width,
           scratch + done * stream_scratch_floats(shape.streams, rank), context.codebooks);
  }
  const size_t row_bytes = shape.streams * kGroupValues * sizeof(float) +
                           vector_pitch(rank, is_plain(connection.up)) * sizeof(Half);
  launch(context, is_plain(connection.up) ? gate_and_mix<true> : gate_and_mix<false>,
         {dim3(groups), 4 * shape.streams * kWarp, shape.rows * row_bytes}, shape, connection, normed.values,
         scratch, stream_gates, output, context.codebooks);
}

}  // namespace strata::cuda
