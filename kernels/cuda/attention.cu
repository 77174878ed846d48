// Flash attention on tensor cores: an online softmax over tiles of keys. A query is one head of one row, and
// a block's queries share a KV head. There are two ways to fill a block:
//
//   narrow  16 heads of one row, so that every row can have its own keys, as the indexer demands. The warps
//           split QK' by key, and PV by value column.
//   wide    64 queries from neighbouring rows of a dense prompt, which share each load of a key. Every warp
//           does all the work for 16 of them.
//
// A warp has no room for the sums of a head of 512. Those always take the narrow way, though a dense prompt
// fills its 16 queries from neighbouring rows.
#include <cfloat>
#include <climits>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/quantize.cuh"

namespace strata::cuda {
namespace {

// A warp's queries and keys are those of one tensor-core product.
constexpr int kWarps = 4;
constexpr int kThreads = kWarps * kWarp;
constexpr int kWarpQueries = 16;
constexpr int kTileKeys = 8 * kWarps;
constexpr int kMostWideSize = 256;
// Of each split. Without the prefetch, a step of 35B at 4,096 tokens takes 2% longer on an H100.
constexpr int kPrefetchedKeys = 2 * kTileKeys;

// The positions that a row attends to, as a list.
struct Keys {
  const int* blocks;  // null if the list is only its tail
  int block_tokens;
  int listed;      // positions in those blocks
  int tail_start;  // the first position after the complete blocks, or in the window
  int count;

  __device__ Keys(const ChosenBlocks& chosen, int window, int row, int position)
      : block_tokens(chosen.block_tokens) {
    const int complete = chosen.complete_blocks(position);
    const bool sparse = chosen.blocks != nullptr && complete > chosen.most;
    blocks = sparse ? chosen.blocks + static_cast<size_t>(row) * chosen.most : nullptr;
    listed = sparse ? chosen.most * block_tokens : 0;
    tail_start = sparse ? complete * block_tokens : window > 0 ? max(0, position + 1 - window) : 0;
    count = listed + position + 1 - tail_start;
  }

  __device__ int position(int i) const {
    return i < listed ? blocks[i / block_tokens] * block_tokens + i % block_tokens : tail_start + i - listed;
  }

  __device__ int per_split(int splits) const { return round_up(ceil_div(count, splits), kTileKeys); }
};

// Where a split of the keys stores its partial result: the unnormalised output, then its largest score and
// its softmax denominator.
__device__ float* split_result(float* scratch, size_t row_head, int split, int head_size) {
  return scratch + (row_head * kAttentionSplits + split) * (head_size + 4);
}

// The gate of a head's value `i`, before its sigmoid. Without gates it is +infinity, whose sigmoid is 1.
__device__ float gate_of(const AttentionInputs& inputs, size_t row_head, int head_size, int i) {
  return inputs.gates != nullptr ? inputs.gates[(2 * row_head + 1) * head_size + i] : INFINITY;
}

// What a head's sink adds to the denominator of its softmax.
__device__ float sink_weight(const AttentionInputs& inputs, int head, float largest) {
  return inputs.sinks != nullptr ? __expf(inputs.sinks[head] - largest) : 0;
}

// Eight threads bring one entry of a cache into shared memory, as F16.
template <int kSize>
__device__ __forceinline__ void load_entry(Swizzled<kTileKeys, kSize>& to, int key, const HeadStore& cache,
                                           size_t entry) {
  const int part = threadIdx.x % 8;
  if (cache.scales == nullptr) {
#pragma unroll
    for (int line = 0; line < kSize; line += 64)
      copy_16(to.at(key, 8 * part) + line,
              static_cast<const Half*>(cache.data) + entry * kSize + line + 8 * part);
    return;
  }
#pragma unroll
  for (int i = 16 * part; i < kSize; i += 128) {
    const uint4 codes =
        *reinterpret_cast<const uint4*>(static_cast<const int8_t*>(cache.data) + entry * kSize + i);
    const float scale = half_to_float(cache.scales[(entry * kSize + i) / kGroupValues]);
    const auto pair = [&](uint32_t four, int at) {
      return same_bits<uint32_t>(
          __floats2half2_rn(code_to_float(four, at) * scale, code_to_float(four, at + 1) * scale));
    };
    *reinterpret_cast<uint4*>(to.at(key, i)) = {pair(codes.x, 0), pair(codes.x, 2), pair(codes.y, 0),
                                                pair(codes.y, 2)};
    *reinterpret_cast<uint4*>(to.at(key, i + 8)) = {pair(codes.z, 0), pair(codes.z, 2), pair(codes.w, 0),
                                                    pair(codes.w, 2)};
  }
}

template <int kSize, bool kWide>
__global__ void __launch_bounds__(kThreads)
    attend_split(AttentionShape shape, Rows rows, AttentionInputs inputs, float* scratch, float* output) {
  constexpr bool kOneTile = kSize > kMostWideSize;  // The values then take the keys' place.
  __shared__ Swizzled<kTileKeys, kSize> tiles[kOneTile ? 1 : 2];
  auto& keys = tiles[0];
  auto& values = tiles[kOneTile ? 0 : 1];
  __shared__ __align__(16) float4 exchanged[kWarps][kWarp];
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int my_column = lane % 4 * 2;

  // A KV head's queries are numbered row by row. The last queries have the most keys, so blocks take them in
  // reverse order and the longest start first.
  const int group_size = shape.heads / shape.kv_heads;
  const int kv_head = blockIdx.y % shape.kv_heads;
  const int block = gridDim.x - 1 - blockIdx.x;
  constexpr int kBlockQueries = (kWide ? kWarps : 1) * kWarpQueries;
  const bool shares_keys = kWide || (kOneTile && scratch == nullptr && inputs.chosen.blocks == nullptr);
  const int first_query =
      shares_keys ? block * kBlockQueries : block * group_size + blockIdx.y / shape.kv_heads * kWarpQueries;
  const int last_query =
      min((shares_keys ? rows.count : block + 1) * group_size, first_query + kBlockQueries) - 1;
  const RowInfo last_row = rows.info[last_query / group_size];
  const auto positions_before_last = [&](int query) {
    return shares_keys ? last_row.position - rows.info[query / group_size].position : 0;
  };
  const Keys list(inputs.chosen, shape.window > 0 ? shape.window + positions_before_last(first_query) : 0,
                  last_query / group_size, last_row.position);
  const unsigned window = shape.window > 0 ? shape.window : INT_MAX;
  const int begin = blockIdx.z * list.per_split(gridDim.z);
  const int end = min(list.count, begin + list.per_split(gridDim.z));
  const size_t cache_start = static_cast<size_t>(last_row.sequence) * inputs.capacity;
  if (!kWide && threadIdx.x < 2 && list.blocks == nullptr && shape.window == 0 && begin < end) {
    // The heads' entries alternate, so each head's block prefetches an equal part of them all.
    const HeadStore& cache = threadIdx.x == 0 ? inputs.keys : inputs.values;
    const size_t entry_bytes = kSize * (cache.scales == nullptr ? sizeof(Half) : 1);
    const int count = min(end - begin, kPrefetchedKeys);
    const size_t first = (cache_start + begin) * shape.kv_heads + kv_head * count;
    prefetch_range(static_cast<const uint8_t*>(cache.data) + first * entry_bytes, count * entry_bytes);
  }
  await_inputs();
  if (begin >= end) return;

  // Keys past the end are clamped to the last one, and masked below.
  size_t entries[2];
  const auto find_entries = [&](int first) {
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      int position =
          list.position(min(first + static_cast<int>(threadIdx.x / 8) + half * kTileKeys / 2, end - 1));
      if (position >= inputs.capacity) position %= inputs.capacity;
      entries[half] = (cache_start + position) * shape.kv_heads + kv_head;
    }
  };
  const auto load = [&](Swizzled<kTileKeys, kSize>& tile, const HeadStore& cache) {
    load_entry(tile, threadIdx.x / 8, cache, entries[0]);
    load_entry(tile, threadIdx.x / 8 + kTileKeys / 2, cache, entries[1]);
  };
  find_entries(begin);
  load(keys, inputs.keys);
  if constexpr (!kOneTile) load(values, inputs.values);

  // A lane holds MMA fragments of two queries. Queries past the last are clamped to it, and their results are
  // not stored.
  const int my_query = first_query + (kWide ? warp * kWarpQueries : 0) + lane / 4;
  int heads[2];  // row * shape.heads + head
  int ends[2];
  uint32_t queries[kSize / 16][4];
#pragma unroll
  for (int h = 0; h < 2; ++h) {
    const int query = min(my_query + 8 * h, last_query);
    heads[h] = query / group_size * shape.heads + kv_head * group_size + query % group_size;
    ends[h] = end - positions_before_last(query);
    const Half* from = inputs.queries + static_cast<size_t>(heads[h]) * kSize + my_column;
#pragma unroll
    for (int i = 0; i < kSize / 8; ++i)
      queries[i / 2][i % 2 * 2 + h] = *reinterpret_cast<const uint32_t*>(from + 8 * i);
  }

  constexpr int kWarpValues = kWide ? kSize : kSize / kWarps;
  const int first_value = kWide ? 0 : warp * kWarpValues;
  float sums[kWarpValues / 8][4] = {};
  float largest[2] = {-FLT_MAX, -FLT_MAX};
  float total[2] = {};

  // A tile's values arrive while its keys are multiplied, and the next tile's keys while its values are.
  for (int first = begin; first < end; first += kTileKeys) {
    if (kOneTile && first > begin) {
      __syncthreads();
      load(keys, inputs.keys);
    }
    await_copies();
    __syncthreads();
    if (!kOneTile && first > begin) load(values, inputs.values);

    float scores[kWarps][4] = {};  // for each eight keys
#pragma unroll
    for (int i = 0; i < kSize / 32; ++i) {
#pragma unroll
      for (int eight = 0; eight < (kWide ? kWarps : 1); ++eight) {
        uint32_t b[4];
        load_fragments(b, keys.at(lane % 8, 32 * i + lane / 8 * 8) + 8 * kSize * (kWide ? eight : warp));
        multiply_add(scores[eight], queries[2 * i], b[0], b[1]);
        multiply_add(scores[eight], queries[2 * i + 1], b[2], b[3]);
      }
    }
    if constexpr (!kWide) exchanged[warp][lane] = {scores[0][0], scores[0][1], scores[0][2], scores[0][3]};
    if constexpr (!kOneTile) find_entries(first + kTileKeys);
    await_copies();
    __syncthreads();
    if constexpr (kOneTile) {
      load(values, inputs.values);
      find_entries(first + kTileKeys);
    } else if (first + kTileKeys < end) {
      load(keys, inputs.keys);
    }
    if constexpr (!kWide) {
#pragma unroll
      for (int eight = 0; eight < kWarps; ++eight)
        memcpy(scores[eight], &exchanged[eight][lane], sizeof(float4));
    }

    // The online softmax turns the scores into F16 weights, in the layout of the next MMA's A operand.
    uint32_t weights[2][4];
#pragma unroll
    for (int h = 0; h < 2; ++h) {
      float most = largest[h];
#pragma unroll
      for (int i = 0; i < 2 * kWarps; ++i) {
        float& score = scores[i / 2][2 * h + i % 2];
        const unsigned later_keys = ends[h] - 1 - (first + i / 2 * 8 + my_column + i % 2);
        score = later_keys < window ? score * shape.score_scale : -INFINITY;
        most = fmaxf(most, score);
      }
      most = reduce_lanes<Max>(most, 4);
      const float rescale = __expf(largest[h] - most);
      largest[h] = most;
      total[h] *= rescale;
#pragma unroll
      for (int i = 0; i < kWarps; ++i) {
        const __half2 pair =
            __floats2half2_rn(__expf(scores[i][2 * h] - most), __expf(scores[i][2 * h + 1] - most));
        total[h] += __low2float(pair) + __high2float(pair);
        weights[i / 2][i % 2 * 2 + h] = same_bits<uint32_t>(pair);
      }
      if (__all_sync(kFullMask, rescale == 1)) continue;
#pragma unroll
      for (auto& sum : sums) {
        sum[2 * h] *= rescale;
        sum[2 * h + 1] *= rescale;
      }
    }
    if constexpr (kOneTile) {
      await_copies();
      __syncthreads();
    }
#pragma unroll
    for (int i = 0; i < kWarpValues / 8; ++i) {
      uint32_t b[4];
      load_fragments<true>(b, values.at(lane, first_value + 8 * i));
      multiply_add(sums[i], weights[0], b[0], b[1]);
      multiply_add(sums[i], weights[1], b[2], b[3]);
    }
  }

#pragma unroll
  for (int h = 0; h < 2; ++h) {
    float weight = reduce_lanes<Sum>(total[h], 4);
    if (scratch == nullptr) weight += sink_weight(inputs, heads[h] % shape.heads, largest[h]);
    if (my_query + 8 * h > last_query) continue;
    const size_t head = heads[h];
    float* to = scratch != nullptr ? split_result(scratch, head, blockIdx.z, kSize) : output + head * kSize;
#pragma unroll
    for (int i = 0; i < kWarpValues / 8; ++i) {
      const int column = first_value + 8 * i + my_column;
      float2 pair{sums[i][2 * h], sums[i][2 * h + 1]};
      if (kWide || scratch == nullptr) {
        pair = {pair.x / weight * sigmoid(gate_of(inputs, head, kSize, column)),
                pair.y / weight * sigmoid(gate_of(inputs, head, kSize, column + 1))};
      }
      *reinterpret_cast<float2*>(to + column) = pair;
    }
    if (scratch != nullptr && warp == 0 && my_column == 0) {
      to[kSize] = largest[h];
      to[kSize + 1] = weight;
    }
  }
}

template <bool kWide>
auto kernel_for(int head_size) {
  return head_size == 64    ? attend_split<64, kWide>
         : head_size == 128 ? attend_split<128, kWide>
         : head_size == 256 ? attend_split<256, kWide>
                            : attend_split<512, false>;
}

// Four values of a head, summed over some of its keys with the weights exp(score - largest).
struct Partial {
  float4 sums;
  float largest;
  float weight;
};

__device__ __forceinline__ Partial join(const Partial* parts, int count, int step) {
  Partial all{.largest = parts[0].largest};
#pragma unroll
  for (int i = 1; i < count; ++i) all.largest = fmaxf(all.largest, parts[i * step].largest);
#pragma unroll
  for (int i = 0; i < count; ++i) {
    const Partial& part = parts[i * step];
    const float share = __expf(part.largest - all.largest);
    all.sums = fma_4(part.sums, share, all.sums);
    all.weight = fmaf(part.weight, share, all.weight);
  }
  return all;
}

// A block merges the splits for 32 values of one head. Eight threads span the values, and sixteen the splits.
__global__ void __launch_bounds__(kThreads)
    join_splits(AttentionShape shape, Rows rows, AttentionInputs inputs, float* scratch, Operand output) {
  constexpr int kSplitThreads = kThreads / 8;
  __shared__ Partial joined[kSplitThreads][8];
  const int size = shape.head_size;
  const size_t head = blockIdx.x;
  const int row = blockIdx.x / shape.heads;
  const Keys list(inputs.chosen, shape.window, row, rows.info[row].position);
  const int splits = ceil_div(list.count, list.per_split(kAttentionSplits));
  const int i = blockIdx.y * 32 + threadIdx.x % 8 * 4;
  await_inputs();

  const auto gate = [&](int k) { return gate_of(inputs, head, size, i + k); };
  const float4 gates{gate(0), gate(1), gate(2), gate(3)};
  Partial mine[kAttentionSplits / kSplitThreads];
#pragma unroll
  for (int k = 0; k < kAttentionSplits / kSplitThreads; ++k) {
    const int split = k * kSplitThreads + threadIdx.x / 8;
    const float* from = split_result(scratch, head, split, size);
    mine[k] = {.largest = -FLT_MAX};
    if (split < splits) mine[k] = {load_4(from + i), from[size], from[size + 1]};
  }
  joined[threadIdx.x / 8][threadIdx.x % 8] = join(mine, kAttentionSplits / kSplitThreads, 1);
  __syncthreads();
  if (threadIdx.x >= 8) return;
  const Partial all = join(joined[0] + threadIdx.x, kSplitThreads, 8);
  store_4(output, head * size + i,
          all.sums * (1 / (all.weight + sink_weight(inputs, head % shape.heads, all.largest))) *
              sigmoid_4(gates));
}

}  // namespace

void attend(const LaunchContext& context, const AttentionShape& shape, Rows rows,
            const AttentionInputs& inputs, float* scratch, const Operand& output) {
  const int group_size = shape.heads / shape.kv_heads;
  const bool wide = scratch == nullptr && inputs.chosen.blocks == nullptr;
  const int wide_queries = (shape.head_size <= kMostWideSize ? kWarps : 1) * kWarpQueries;
  const int splits =
      std::min(kAttentionSplits, shape.window > 0 ? ceil_div(shape.window, kTileKeys) : INT_MAX);
  const dim3 blocks = wide ? dim3(ceil_div(rows.count * group_size, wide_queries), shape.kv_heads)
                           : dim3(rows.count, shape.kv_heads * ceil_div(group_size, kWarpQueries),
                                  scratch != nullptr ? splits : 1);
  launch(context, wide ? kernel_for<true>(shape.head_size) : kernel_for<false>(shape.head_size),
         {blocks, kThreads}, shape, rows, inputs, scratch, output.values);
  if (scratch == nullptr) {
    if (output.halves != nullptr)
      convert_operand(context, output, static_cast<size_t>(rows.count) * shape.width());
    return;
  }
  launch(context, join_splits, {dim3(rows.count * shape.heads, shape.head_size / 32), kThreads}, shape, rows,
         inputs, scratch, output);
}

}  // namespace strata::cuda
