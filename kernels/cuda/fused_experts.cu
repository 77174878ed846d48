// A block multiplies 128 weight rows (64 of gate and the same 64 of up, or 128 of down) by one batch of input
// rows. Each warp has 32 of the weight rows to itself, one for each lane, so only the inputs need barriers.
// For every 64 columns:
//
//   1. Unpack: each lane turns two groups of its row into int8 codes and scales, in shared memory.
//   2. Multiply: each group is an int8 MMA, whose result is scaled and accumulated in F32.
//
// Meanwhile the block copies the next inputs, and every fourth time the warp copies its next 256 columns of
// weights.
//
// Each format has its own kernels: on an H100 one kernel for all formats takes 12 to 15% longer. Eight warps
// that share the weights in pairs are slower too, since they repeat the addressing.
#include <numeric>

#include "kernels/cuda/activation.cuh"
#include "kernels/cuda/codebook.cuh"
#include "kernels/cuda/fused_experts.h"
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/quantize.cuh"

namespace strata::cuda {
namespace {

constexpr int kThreads = 4 * kWarp;
constexpr int kSuperblock = 256;
constexpr int kPairPieces = sizeof(GroupPair) / 16;
static_assert(kPairPieces % 2 == 1, "rows of an odd number of pieces have no bank conflicts");

// Gate and up leave their activated values in shared memory, as rows of this many floats.
constexpr int kActivatedPitch = GroupPair::kValues + 8;

__host__ __device__ constexpr bool has_half_scales(Format format) {
  return multipliers_of(format) == Multipliers::per_half;
}

// Byte offsets in shared memory, which starts with two buffers of inputs.
template <Format F, int kRows>
struct Layout {
  // An unpacked pair of groups is its codes, then {first scale, second scale or min} for each group, and
  // then, if the format has both of those, {first min, second min} for each.
  static constexpr int kUnpackedPitch = GroupPair::kValues + (has_half_scales(F) && has_min(F) ? 48 : 16);

  // A stored superblock is copied in pieces of 16 bytes, and keeps its offset within the first.
  static constexpr int kSuperblockBytes = bytes_of(F, kSuperblock);
  static constexpr int kMostSkew = 16 - std::gcd(block_size(F).bytes, 16);
  static constexpr int kPieces = ceil_div(kSuperblockBytes + kMostSkew, 16);
  static constexpr int kStoredPitch = 16 * (kPieces | 1);

  static constexpr int kUnpacked = 2 * kRows * sizeof(GroupPair);
  static constexpr int kStored = kUnpacked + kThreads * kUnpackedPitch;
  static constexpr int kCodebook = kStored + kThreads * kStoredPitch;
  static constexpr int kBytes =
      std::max<int>(kCodebook + codebook_of(F).bytes, sizeof(float) * kRows * kActivatedPitch);
  static_assert(kBytes + kRows * sizeof(int) <= kLargerBlockSharedBytes);
};

struct Work {
  Matrix matrix;             // without data
  uint32_t offsets[2];       // in an expert, of gate and up, or twice of down
  uint32_t bias_offsets[2];  // 0 without biases
  int depth;                 // superblocks of weights in flight
  const GroupPair* input;
  const int* gather = nullptr;

  // For gate and up.
  GroupPair* inner = nullptr;
  Activation activation;
  bool inner_half_sums;

  // For down.
  float* output;
  const int* scatter = nullptr;
};

// Sixteen neighbouring threads store a pair, four values each.
__device__ __forceinline__ void store_pair(GroupPair& pair, float4 values, bool half_sums) {
  const QuantizedFour four = quantize_four(values);
  const int i = threadIdx.x % 16;
  reinterpret_cast<uint32_t*>(pair.codes)[i] = four.codes;
  if (i % 8 != 0) return;
  const auto [scale, sums] = four.summary;
  pair.scales[i / 8] = scale;
  pair.sums[i / 8] = half_sums ? to_halves(sums[0], sums[1]) : __float_as_uint(sums[0] + sums[1]);
}

__global__ void quantize_rows(const float* values, int columns, bool half_sums, GroupPair* output) {
  await_inputs();
  const size_t row = blockIdx.x;
  const int i = 4 * (blockIdx.y * kThreads + threadIdx.x);
  if (i / GroupPair::kValues >= group_pairs(columns)) return;
  store_pair(output[row * group_pairs(columns) + i / GroupPair::kValues],
             i < columns ? load_4(values + row * columns + i) : float4{}, half_sums);
}

#if __CUDA_ARCH__ >= 800

constexpr int kSuperblockPairs = kSuperblock / GroupPair::kValues;

// The MMA's accumulators start at the bits of the float 1.5 * 2^23. Read as a float, a result is then that
// number plus the integer sum, which saves a conversion.
constexpr float kBias = 0x1.8p23F;
constexpr int kBiasBits = 0x4B400000;

__device__ __forceinline__ void multiply_32(int (&sums)[4], const uint32_t (&a)[4], uint32_t b0,
                                            uint32_t b1) {
  asm("mma.sync.aligned.m16n8k32.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%10, "
      "%10, %10, %10};"
      : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3])
      : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(b0), "r"(b1), "r"(kBiasBits));
}

__device__ __forceinline__ void multiply_16(int (&sums)[4], uint32_t a0, uint32_t a1, uint32_t b) {
  asm("mma.sync.aligned.m16n8k16.row.col.s32.s8.s8.s32 {%0, %1, %2, %3}, {%4, %5}, {%6}, {%7, %7, %7, %7};"
      : "=r"(sums[0]), "=r"(sums[1]), "=r"(sums[2]), "=r"(sums[3])
      : "r"(a0), "r"(a1), "r"(b), "r"(kBiasBits));
}

// scale * sum, with one rounding: a scale has at most 19 significant bits, so its product with the bias is
// exact.
__device__ __forceinline__ float scaled(int biased_sum, float scale) {
  return fmaf(__int_as_float(biased_sum), scale, -kBias * scale);
}

// A warp's 32 weight rows. Lane l unpacks row l. In an MMA's result, lane l has the rows l / 4 +
// 8j, so those are made neighbours in the matrix: two of gate and the same two of up, or four of down.
template <Format F, class Layout>
class WarpWeights {
 public:
  __device__ WarpWeights(const Work& work, uint8_t* shared, const uint8_t* expert)
      : work_(work),
        expert_(expert),
        books_(reinterpret_cast<uint4*>(shared + Layout::kCodebook)),
        unpacked_(shared + Layout::kUnpacked + (threadIdx.x - lane_) * Layout::kUnpackedPitch),
        stored_(shared + Layout::kStored + (threadIdx.x - lane_) * Layout::kStoredPitch) {
    // Rows past the matrix's end are clamped to its last, and their results are not stored.
    const int j = lane_ / 8;
    const int row = first_row(lane_ % 8) + (work.inner != nullptr ? j % 2 : j);
    offset_ = work.offsets[j / 2] + min(row, work.matrix.rows - 1) * row_bytes_;
  }

  __device__ int first_row(int eighth) const {
    return ((blockIdx.x * kThreads + threadIdx.x) / kWarp * 8 + eighth) * (work_.inner != nullptr ? 2 : 4);
  }

  __device__ const uint8_t* unpacked() const { return unpacked_; }

  // Starts to copy a superblock. Neighbouring lanes take neighbouring pieces.
  __device__ __forceinline__ void fetch(int superblock) const {
    const int start = superblock * Layout::kSuperblockBytes;
    const int bytes = min(Layout::kSuperblockBytes, row_bytes_ - start);
    if (bytes <= 0) return;
#pragma unroll
    for (int i = 0; i < Layout::kPieces; ++i) {
      const unsigned row = (lane_ + i * kWarp) / Layout::kPieces;
      const unsigned at = (lane_ + i * kWarp) % Layout::kPieces * 16;
      const uint32_t from = __shfl_sync(kFullMask, offset_ + start, row);
      if (at < skew(from) + bytes)
        copy_16(stored_ + row * Layout::kStoredPitch + at, expert_ + (from - skew(from) + at));
    }
    if (work_.depth == 1) return;
    const int ahead = min(start + 2 * Layout::kSuperblockBytes, row_bytes_) - 1;
#pragma unroll
    for (int back = 0; back < Layout::kSuperblockBytes; back += 128)
      prefetch(expert_ + (offset_ + max(0, ahead - back)));
  }

  // A group past the row's end repeats the one before, whose scale is finite, and meets inputs of zero.
  __device__ __forceinline__ void unpack_pair(unsigned pair) const {
    const uint8_t* stored = stored_ + lane_ * Layout::kStoredPitch +
                            skew(offset_ + pair / kSuperblockPairs * Layout::kSuperblockBytes);
    __builtin_assume(__isShared(stored));
    const bool whole = (pair + 1) * GroupPair::kValues <= work_.matrix.columns;
    auto* to = reinterpret_cast<uint4*>(unpacked_ + lane_ * Layout::kUnpackedPitch);
    Group groups[2];
#pragma unroll
    for (unsigned g = 0; g < 2; ++g)
      groups[g] = unpack<F>(
          stored, pair % kSuperblockPairs * 2 + (block_size(F).values > kGroupValues || whole ? g : 0),
          books_);
    float2 scales[2];
    float2 mins[2];
#pragma unroll
    for (unsigned g = 0; g < 2; ++g) {
      const Group& group = groups[g];
      to[2 * g] = {group.codes[0], group.codes[1], group.codes[2], group.codes[3]};
      to[2 * g + 1] = {group.codes[4], group.codes[5], group.codes[6], group.codes[7]};
      mins[g] = {-group.min_scale * group.min[0], -group.min_scale * group.min[1]};
      scales[g] = {group.scale * group.multiplier[0],
                   has_half_scales(F) ? group.scale * group.multiplier[1] : mins[g].x};
    }
    reinterpret_cast<float4*>(to)[4] = {scales[0].x, scales[0].y, scales[1].x, scales[1].y};
    if (has_half_scales(F) && has_min(F))
      reinterpret_cast<float4*>(to)[5] = {mins[0].x, mins[0].y, mins[1].x, mins[1].y};
  }

 private:
  __device__ static uint32_t skew(uint32_t offset) { return offset & Layout::kMostSkew; }

  const unsigned lane_ = threadIdx.x % kWarp;
  const Work& work_;
  const int row_bytes_ = bytes_of(F, work_.matrix.columns);
  const uint8_t* expert_;  // aligned to 16 bytes
  SharedCodebook books_;
  uint8_t* unpacked_;
  uint8_t* stored_;
  uint32_t offset_;  // of this lane's row, in the expert
};

// sums[n][j][i] is weight row lane / 4 + 8j times input row 8n + 2 * (lane % 4) + i. Rows past the batch give
// garbage, which is not stored.
template <Format F, int kEights>
__device__ __forceinline__ void multiply_pair(const uint8_t* unpacked, const GroupPair* inputs, int count,
                                              float (&sums)[kEights][4][2]) {
  constexpr bool kHalves = has_half_scales(F);
  constexpr bool kMins = has_min(F);
  constexpr int kPitch = Layout<F, 8 * kEights>::kUnpackedPitch;
  const int lane = threadIdx.x % kWarp;
  uint32_t a[2][2][4];
  float2 scales[4][2];
  float2 mins[4][2];
#pragma unroll
  for (int j = 0; j < 4; ++j) {
    load_fragments(a[j / 2][j % 2],
                   reinterpret_cast<const Half*>(unpacked + (j / 2 * 16 + lane % 16) * kPitch +
                                                 j % 2 * kGroupValues + lane / 16 * 16));
    const auto* row = reinterpret_cast<const float4*>(unpacked + (8 * j + lane / 4) * kPitch);
    const float4 both[2] = {row[4], kHalves && kMins ? row[5] : float4{}};
    memcpy(scales[j], &both[0], sizeof(float4));
    memcpy(mins[j], &both[1], sizeof(float4));
  }
#pragma unroll
  for (int n = 0; n < kEights; ++n) {
    if ((kEights * 8 == kSmallBatchRows || n % 2 == 0) && 8 * n >= count) break;
    uint32_t b[4];
    load_fragments(b, reinterpret_cast<const Half*>(inputs[8 * n + lane % 8].codes + lane / 8 * 16));
    float input_scales[2][2];
    uint32_t input_sums[2][2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const uint4 tail = *reinterpret_cast<const uint4*>(inputs[8 * n + lane % 4 * 2 + i].scales);
      memcpy(input_scales[i], &tail.x, sizeof(float2));
      memcpy(input_sums[i], &tail.z, sizeof(float2));
    }
#pragma unroll
    for (int step = 0; step < 4; ++step) {
      const int g = step / 2;
      const int m = step % 2;
      int first[4];
      int second[4];
      if constexpr (kHalves) {
        multiply_16(first, a[m][g][0], a[m][g][1], b[2 * g]);
        multiply_16(second, a[m][g][2], a[m][g][3], b[2 * g + 1]);
      } else {
        multiply_32(first, a[m][g], b[2 * g], b[2 * g + 1]);
      }
#pragma unroll
      for (int k = 0; k < 4; ++k) {
        const int j = 2 * m + k / 2;
        const int i = k % 2;
        float term = scaled(first[k], scales[j][g].x);
        if constexpr (kHalves) term += scaled(second[k], scales[j][g].y);
        if constexpr (kMins && kHalves) {
          const float2 halves = __half22float2(same_bits<__half2>(input_sums[i][g]));
          term = fmaf(mins[j][g].y, halves.y, fmaf(mins[j][g].x, halves.x, term));
        } else if constexpr (kMins) {
          term = fmaf(scales[j][g].y, __uint_as_float(input_sums[i][g]), term);
        }
        sums[n][j][i] = fmaf(term, input_scales[i][g], sums[n][j][i]);
      }
    }
  }
}

// Not inlined, since the epilogue is unrolled.
__device__ __noinline__ float4 activate_four(Activation activation, float4 gate, float4 up) {
  return activate(activation, gate, up);
}

template <Format F, int kRows>
__device__ __forceinline__ void run_batch(const Work& work, const ExpertBatch& batch,
                                          const Codebooks& books) {
  extern __shared__ uint4 shared[];
  __shared__ int output_rows[kRows];
  auto* bytes = reinterpret_cast<uint8_t*>(shared);
  const int lane = threadIdx.x % kWarp;
  const int pairs = group_pairs(work.matrix.columns);
  const WarpWeights<F, Layout<F, kRows>> weights(work, bytes, batch.expert);
  weights.fetch(0);
  copy_codebook(reinterpret_cast<uint4*>(bytes + Layout<F, kRows>::kCodebook), F, books);
  if (work.scatter != nullptr && threadIdx.x < batch.count)
    output_rows[threadIdx.x] = work.scatter[batch.first + threadIdx.x];

  constexpr int kCopies = ceil_div(kRows * kPairPieces, kThreads);
  unsigned sources[kCopies];
#pragma unroll
  for (int i = 0; i < kCopies; ++i) {
    const int piece = threadIdx.x + i * kThreads;
    const int entry = batch.first + min(piece / kPairPieces, batch.count - 1);
    sources[i] =
        (work.gather != nullptr ? work.gather[entry] : entry) * pairs * kPairPieces + piece % kPairPieces;
  }
  const auto copy_inputs = [&](unsigned pair) {
#pragma unroll
    for (int i = 0; i < kCopies; ++i) {
      if (const unsigned piece = threadIdx.x + i * kThreads; piece < batch.count * kPairPieces)
        copy_16(shared + pair % 2 * kRows * kPairPieces + piece,
                reinterpret_cast<const uint4*>(work.input + pair) + sources[i]);
    }
  };
  copy_inputs(0);

  float sums[kRows / 8][4][2] = {};
#pragma unroll 1
  for (unsigned pair = 0; pair < pairs; ++pair) {
    await_copies();
    __syncthreads();
    if (pair + 1 < pairs) copy_inputs(pair + 1);
    weights.unpack_pair(pair);
    __syncwarp();
    if ((pair + 1) % kSuperblockPairs == 0) weights.fetch((pair + 1) / kSuperblockPairs);
    const GroupPair* inputs = reinterpret_cast<GroupPair*>(shared) + pair % 2 * kRows;
    multiply_pair<F>(weights.unpacked(), inputs, batch.count, sums);
  }

  const int first_row = weights.first_row(lane / 4);
  const bool in_matrix = first_row < work.matrix.rows;
  const bool is_down = work.inner == nullptr;
  if (work.bias_offsets[0] != 0 && in_matrix) {
#pragma unroll
    for (int j = 0; j < 4; ++j) {
      const float bias = reinterpret_cast<const float*>(
          batch.expert + work.bias_offsets[j / 2])[first_row + (is_down ? j : j % 2)];
#pragma unroll
      for (int i = 0; i < kRows / 4; ++i) sums[i / 2][j][i % 2] += bias;
    }
  }
  if (is_down) {
#pragma unroll
    for (int i = 0; i < kRows / 4; ++i) {
      const int row = i / 2 * 8 + lane % 4 * 2 + i % 2;
      const auto& own = sums[i / 2];
      if (row < batch.count && in_matrix) {
        store_4(work.output + static_cast<size_t>(output_rows[row]) * work.matrix.rows + first_row,
                {own[0][i % 2], own[1][i % 2], own[2][i % 2], own[3][i % 2]});
      }
    }
    return;
  }

  __syncthreads();
  auto* activated = reinterpret_cast<float(*)[kActivatedPitch]>(shared);
#pragma unroll
  for (int n = 0; n < kRows / 8; ++n) {
    if (8 * n >= batch.count) break;
    const auto& own = sums[n];
    const float4 values = in_matrix
                              ? activate_four(work.activation, {own[0][0], own[1][0], own[0][1], own[1][1]},
                                              {own[2][0], own[3][0], own[2][1], own[3][1]})
                              : float4{};
    float* to = activated[8 * n + lane % 4 * 2] + first_row % GroupPair::kValues;
    *reinterpret_cast<float2*>(to) = {values.x, values.y};
    *reinterpret_cast<float2*>(to + kActivatedPitch) = {values.z, values.w};
  }
  __syncthreads();
  for (int row = threadIdx.x / 16; row < batch.count; row += kThreads / 16) {
    store_pair(work.inner[static_cast<size_t>(batch.first + row) * gridDim.x + blockIdx.x],
               load_4(activated[row] + threadIdx.x % 16 * 4), work.inner_half_sums);
  }
}

#endif

template <Format F, int kRows>
__global__ void __launch_bounds__(kThreads, kRows == kFusedBatchRows ? 2 : 4)
    fused(const __grid_constant__ Work work, const ExpertBatch* batches, const Codebooks* books) {
  await_inputs();
#if __CUDA_ARCH__ >= 800
  run_batch<F, kRows>(work, ExpertBatch(batches[blockIdx.y]), *books);
#endif
}

bool needs_half_sums(Format format) { return has_min(format) && has_half_scales(format); }

template <Format F, int kRows>
void launch_batches(const LaunchContext& context, const Work& work, const ExpertBatch* batches, int count) {
  const int tiles = ceil_div(work.matrix.rows, work.inner != nullptr ? kThreads / 2 : kThreads);
  if (count > 0)
    launch(context, fused<F, kRows>,
           {dim3(tiles, count), kThreads, Layout<F, kRows>::kBytes, kLargerBlockSharedBytes}, work, batches,
           context.codebooks);
}

void launch_batches(const LaunchContext& context, const Work& work, const FusedBatches& all) {
  visit_format(work.matrix.format, [&]<Format F>(FormatTag<F>) {
    if constexpr (!is_float(F)) {
      launch_batches<F, kFusedBatchRows>(context, work, all.batches, all.large);
      launch_batches<F, kSmallBatchRows>(context, work, all.batches + all.large, all.small);
    }
  });
}

}  // namespace

void quantize_pairs(const LaunchContext& context, const Matrix& matrix, const float* values, int rows,
                    GroupPair* output) {
  launch(context, quantize_rows, {dim3(rows, ceil_div(matrix.columns, 4 * kThreads)), kThreads}, values,
         matrix.columns, needs_half_sums(matrix.format), output);
}

void fused_gate_up(const LaunchContext& context, const ExpertLayout& layout, Activation activation,
                   const FusedBatches& batches, const GroupPair* input, const int* gather, int prefetch_depth,
                   GroupPair* inner) {
  const auto [gate_bias, up_bias, down_bias] = layout.bias_offsets();
  launch_batches(context,
                 {.matrix = layout.shapes.gate,
                  .offsets = {0, layout.up_offset},
                  .bias_offsets = {gate_bias, up_bias},
                  .depth = prefetch_depth,
                  .input = input,
                  .gather = gather,
                  .inner = inner,
                  .activation = activation,
                  .inner_half_sums = needs_half_sums(layout.shapes.down.format)},
                 batches);
}

void fused_down(const LaunchContext& context, const ExpertLayout& layout, const FusedBatches& batches,
                const GroupPair* inner, const int* scatter, float* output) {
  const auto [gate_bias, up_bias, down_bias] = layout.bias_offsets();
  launch_batches(context,
                 {.matrix = layout.shapes.down,
                  .offsets = {layout.down_offset, layout.down_offset},
                  .bias_offsets = {down_bias, down_bias},
                  .depth = 2,
                  .input = inner,
                  .output = output,
                  .scatter = scatter},
                 batches);
}

}  // namespace strata::cuda
