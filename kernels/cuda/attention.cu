// A block takes one row and the (up to) 16 query heads that share a key head: they are the 16 rows of its
// tensor-core products. So every row can have its own keys, as the indexer demands. The softmax is
// kept running from one tile of keys to the next.
#include "kernels/cuda/attention.h"
#include "kernels/cuda/mma.cuh"
#include "kernels/exact.h"

namespace strata::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kHeads = 16;
constexpr int kTileKeys = 8 * kWarps;

// The positions that a row attends to, as a list.
struct Keys {
  const int* blocks;  // null if the list is simply 0, 1, 2 ...
  int block_tokens;
  int listed;      // positions in those blocks
  int tail_start;  // the first position after the complete blocks
  int count;

  __device__ Keys(const ChosenBlocks& chosen, int row, int position) : block_tokens(chosen.block_tokens) {
    const int complete = (position + 1) / block_tokens;
    const bool sparse = chosen.blocks != nullptr && complete > chosen.most;
    blocks = sparse ? chosen.blocks + static_cast<size_t>(row) * chosen.most : nullptr;
    listed = sparse ? chosen.most * block_tokens : 0;
    tail_start = sparse ? complete * block_tokens : 0;
    count = listed + position + 1 - tail_start;
  }

  __device__ int position(int i) const {
    return i < listed ? blocks[i / block_tokens] * block_tokens + i % block_tokens : tail_start + i - listed;
  }

  __device__ int per_split(int splits) const { return round_up(ceil_div(count, splits), kTileKeys); }
};

// A split leaves its unnormalised sums, then its largest score and its sum of weights.
__device__ float* split_result(float* scratch, size_t row_head, int split, int head_size) {
  return scratch + (row_head * kAttentionSplits + split) * (head_size + 4);
}

__device__ float gated(float value, const float* gates, size_t row_head, int head_size, int i) {
  return gates != nullptr ? value * exact::sigmoid(gates[(2 * row_head + 1) * head_size + i]) : value;
}

template <int kSize>
__global__ void __launch_bounds__(kThreads)
    attend_split(AttentionShape shape, Rows rows, AttentionInputs inputs, float* scratch, float* output) {
  __shared__ __align__(16) Half keys[kTileKeys][kSize + kRowPadding];
  __shared__ __align__(16) Half values[kTileKeys][kSize + kRowPadding];
  __shared__ __align__(8) float scores[kHeads][kTileKeys + 8];
  static_assert(sizeof keys + sizeof values + sizeof scores <= kBlockSharedBytes);
  await_inputs();

  const int row = blockIdx.x;
  const RowInfo info = rows.info[row];
  const Keys list(inputs.chosen, row, info.position);
  const int begin = blockIdx.z * list.per_split(gridDim.z);
  const int end = min(list.count, begin + list.per_split(gridDim.z));
  if (begin >= end) return;

  const int sharing = shape.heads / shape.kv_heads;
  const int kv_head = blockIdx.y % shape.kv_heads;
  const int skipped = blockIdx.y / shape.kv_heads * kHeads;
  const int heads = min(kHeads, sharing - skipped);
  const size_t first_head = static_cast<size_t>(row) * shape.heads + kv_head * sharing + skipped;
  const size_t cache_start =
      (static_cast<size_t>(info.sequence) * shape.kv_heads + kv_head) * inputs.capacity;
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int my_head = lane / 4;  // and the one 8 further
  const int my_column = lane % 4 * 2;

  uint32_t queries[kSize / 16][4];
#pragma unroll
  for (int i = 0; i < kSize / 4; ++i) {
    const size_t head = first_head + min(my_head + i % 2 * 8, heads - 1);
    queries[i / 4][i % 4] =
        *reinterpret_cast<const uint32_t*>(inputs.queries + head * kSize + i / 2 * 8 + my_column);
  }

  constexpr int kWarpSize = kSize / kWarps;  // each warp sums this many of a head's values
  float sums[kWarpSize / 8][4] = {};
  float largest[2] = {-INFINITY, -INFINITY};
  float total[2] = {};

  for (int first = begin; first < end; first += kTileKeys) {
    // Keys past the end repeat the last one, and get no weight.
    const int key = threadIdx.x / 4;
    const size_t cached = (cache_start + list.position(min(first + key, end - 1))) * kSize;
#pragma unroll
    for (int i = 0; i < kSize; i += 32) {
      const int column = i + threadIdx.x % 4 * 8;
      copy_16(&keys[key][column], inputs.keys + cached + column);
      copy_16(&values[key][column], inputs.values + cached + column);
    }
    await_copies();
    __syncthreads();

    // Each warp scores eight keys.
    float products[4] = {};
#pragma unroll
    for (int i = 0; i < kSize / 32; ++i) {
      uint32_t b[4];
      load_fragments(b, &keys[8 * warp + lane % 8][32 * i + lane / 8 * 8]);
      multiply_add(products, queries[2 * i], b[0], b[1]);
      multiply_add(products, queries[2 * i + 1], b[2], b[3]);
    }
#pragma unroll
    for (int i = 0; i < 4; ++i) {
      const int column = 8 * warp + my_column + i % 2;
      scores[my_head + i / 2 * 8][column] = first + column < end ? products[i] * rsqrtf(kSize) : -INFINITY;
    }
    __syncthreads();

    // Every warp turns all the scores into weights, in the layout of a product's left side.
    uint32_t weights[2][4];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float2 mine[4];
      float most = largest[h];
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        mine[i] = *reinterpret_cast<const float2*>(&scores[my_head + 8 * h][8 * i + my_column]);
        most = fmaxf(most, fmaxf(mine[i].x, mine[i].y));
      }
      most = reduce_lanes<Max>(most, 4);
      const float shrink = __expf(largest[h] - most);
      largest[h] = most;
      total[h] *= shrink;
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const __half2 pair = __floats2half2_rn(__expf(mine[i].x - most), __expf(mine[i].y - most));
        total[h] += __low2float(pair) + __high2float(pair);
        weights[i / 2][i % 2 * 2 + h] = same_bits<uint32_t>(pair);
      }
      for (auto& sum : sums) {
        sum[2 * h] *= shrink;
        sum[2 * h + 1] *= shrink;
      }
    }
#pragma unroll
    for (int i = 0; i < kWarpSize / 8; ++i) {
      uint32_t b[4];
      load_fragments<true>(b, &values[lane][warp * kWarpSize + 8 * i]);
      multiply_add(sums[i], weights[0], b[0], b[1]);
      multiply_add(sums[i], weights[1], b[2], b[3]);
    }
    __syncthreads();
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const float weight = reduce_lanes<Sum>(total[h], 4);
    if (my_head + 8 * h >= heads) continue;
    const size_t head = first_head + my_head + 8 * h;
    float* to = scratch != nullptr ? split_result(scratch, head, blockIdx.z, kSize) : output + head * kSize;
#pragma unroll
    for (int i = 0; i < kWarpSize / 4; ++i) {
      const int column = warp * kWarpSize + i / 2 * 8 + my_column + i % 2;
      const float sum = sums[i / 2][2 * h + i % 2];
      to[column] = scratch != nullptr ? sum : gated(sum / weight, inputs.gates, head, kSize, column);
    }
    if (scratch != nullptr && warp == 0 && my_column == 0) {
      to[kSize] = largest[h];
      to[kSize + 1] = weight;
    }
  }
}

// A block joins the splits of 32 values of one head: eight threads across, sixteen splits at a time.
__global__ void __launch_bounds__(kThreads)
    join_splits(AttentionShape shape, Rows rows, AttentionInputs inputs, float* scratch, float* output) {
  static_assert(kThreads == kAttentionSplits);
  __shared__ float shares[kAttentionSplits];
  __shared__ __align__(16) float partial[kThreads / 8][32];
  await_inputs();
  const int size = shape.head_size;
  const size_t head = blockIdx.x;
  const int row = blockIdx.x / shape.heads;
  const Keys list(inputs.chosen, row, rows.info[row].position);
  const int splits = ceil_div(list.count, list.per_split(kAttentionSplits));

  const float* mine =
      split_result(scratch, head, min(static_cast<int>(threadIdx.x), splits - 1), size) + size;
  const float weight = mine[1];
  const float largest = sampling::value_of(reduce_block<Max>(sampling::rank(mine[0], 0)));
  const float share = threadIdx.x < splits ? __expf(mine[0] - largest) : 0;
  shares[threadIdx.x] = share;
  const float total = reduce_block<Sum>(share * weight);

  const int first = blockIdx.y * 32;
  float4 sum{};
#pragma unroll 4
  for (int split = threadIdx.x / 8; split < splits; split += kThreads / 8) {
    sum = fma_4(load_4(split_result(scratch, head, split, size) + first + threadIdx.x % 8 * 4), shares[split],
                sum);
  }
  store_4(&partial[threadIdx.x / 8][threadIdx.x % 8 * 4], sum);
  __syncthreads();
  if (threadIdx.x >= 32) return;
  float value = 0;
  for (const auto& part : partial) value += part[threadIdx.x];
  output[head * size + first + threadIdx.x] =
      gated(value / total, inputs.gates, head, size, first + threadIdx.x);
}

}  // namespace

void attend(const Queue& queue, const AttentionShape& shape, Rows rows, const AttentionInputs& inputs,
            float* scratch, float* output) {
  const auto kernel = shape.head_size == 64    ? attend_split<64>
                      : shape.head_size == 128 ? attend_split<128>
                                               : attend_split<256>;
  const dim3 blocks(rows.count, shape.kv_heads * ceil_div(shape.heads / shape.kv_heads, kHeads),
                    scratch != nullptr ? kAttentionSplits : 1);
  launch(queue, kernel, {blocks, kThreads}, shape, rows, inputs, scratch, output);
  if (scratch == nullptr) return;
  launch(queue, join_splits, {dim3(rows.count * shape.heads, shape.head_size / 32), kThreads}, shape, rows,
         inputs, scratch, output);
}

}  // namespace strata::cuda
