// The indexer for a prompt. A thread block streams through the keys once for four rows and scores them on
// tensor cores. It keeps in shared memory only the blocks of positions that can still be among a row's best.
#include "kernels/cuda/indexer.h"
#include "kernels/cuda/mma.cuh"
#include "kernels/cuda/select.cuh"

namespace strata::cuda {
namespace {

constexpr int kThreads = 256;  // and as many keys at a time
constexpr int kRows = 16 / kMostIndexerHeads;
constexpr int kSteps = kMostIndexerSize / 32;
constexpr int kSlack = 2 * kThreads;  // room for candidates beyond the number wanted
constexpr int kThreadCandidates = (kMostChosenBlocks + kSlack) / kThreads;
static_assert(kRows * (kMostChosenBlocks + kSlack) * sizeof(uint64_t) + 4096 <= kBlockSharedBytes);

struct BlockCandidates {
  uint64_t* ranks;
  uint64_t bound;  // a lower rank cannot be among the best
  int count;

  // Drops all but the best `most` candidates, and raises the bound. All threads of the block must call this.
  __device__ void keep_best(int most) {
    const int before = count;
    const uint64_t cut = radix_select(
        before, [&](int i) { return ranks[i]; }, most);
    uint64_t mine[kThreadCandidates];
#pragma unroll
    for (int i = 0; i < kThreadCandidates; ++i)
      mine[i] = i * kThreads + threadIdx.x < before ? ranks[i * kThreads + threadIdx.x] : 0;
    if (threadIdx.x == 0) {
      bound = cut;
      count = 0;
    }
    __syncthreads();
    for (const uint64_t rank : mine) {
      if (rank >= cut) ranks[atomicAdd(&count, 1)] = rank;
    }
    __syncthreads();
  }
};

__global__ void __launch_bounds__(kThreads)
    stream_blocks(IndexerShape shape, Rows rows, IndexerInputs inputs, ChosenBlocks chosen) {
  extern __shared__ uint64_t all_ranks[];
  __shared__ BlockCandidates candidates[kRows];
  await_inputs();
  const int first_row = blockIdx.x * kRows;
  const int row_count = min(kRows, rows.count - first_row);
  const auto blocks_of = [&](int row) {
    return row < row_count ? chosen.complete_blocks(rows.info[first_row + row].position) : 0;
  };
  const int blocks = blocks_of(row_count - 1);
  if (blocks <= chosen.most) return;
  if (threadIdx.x < kRows) candidates[threadIdx.x] = {all_ranks + threadIdx.x * (chosen.most + kSlack), 0, 0};

  // Row 4h + r of the MMA's A operand is head h of row r. Queries and keys are both loaded 16 bytes at a
  // time, not in fragment order. That permutes their columns in the same way, which leaves the dot products
  // as they are.
  const int lane = threadIdx.x % kWarp;
  const int my_row = lane / 4 % kRows;
  const int my_blocks = blocks_of(my_row);
  const auto load = [&](const Half* vectors, size_t index, int step, bool exists) {
    const Half* from = vectors + index * shape.head_size + 32 * step + lane % 4 * 8;
    return exists && 32 * step < shape.head_size ? *reinterpret_cast<const uint4*>(from) : uint4{};
  };
  uint4 queries[kSteps][2];
#pragma unroll
  for (int i = 0; i < 2 * kSteps; ++i) {
    const int head = lane / 16 + i % 2 * 2;
    queries[i / 2][i % 2] = load(inputs.queries, static_cast<size_t>(first_row + my_row) * shape.heads + head,
                                 i / 2, my_row < row_count && head < shape.heads);
  }
  const size_t first_key = static_cast<size_t>(rows.info[0].sequence) * inputs.capacity;
  __syncthreads();

  for (int first = 0; first < blocks; first += kThreads) {
    BlockCandidates& mine = candidates[my_row];
    bool nearly_full = false;
#pragma unroll
    for (int eight = 0; eight < kWarp; eight += 8) {
      const int start = first + threadIdx.x / kWarp * kWarp + eight;
      float products[4] = {};
#pragma unroll
      for (int step = 0; step < kSteps; ++step) {
        const uint4 key = load(inputs.keys, first_key + start + lane / 4, step, start + lane / 4 < blocks);
        const auto& [low, high] = queries[step];
        multiply_add(products, {low.x, high.x, low.y, high.y}, key.x, key.y);
        multiply_add(products, {low.z, high.z, low.w, high.w}, key.z, key.w);
      }
      // A lane has the scores of two heads for two keys, and lane ^ 16 has the other two heads. After the
      // shuffle, the warp's lower half has the total for the even key and its upper half that for the odd
      // key.
      const float even = fmaxf(products[0], 0) + fmaxf(products[2], 0);
      const float odd = fmaxf(products[1], 0) + fmaxf(products[3], 0);
      const float score = (lane < 16 ? even : odd) + __shfl_xor_sync(kFullMask, lane < 16 ? odd : even, 16);
      const int block = start + lane % 4 * 2 + lane / 16;
      if (const uint64_t rank = sampling::rank(score, block); block < my_blocks && rank >= mine.bound) {
        const int place = atomicAdd(&mine.count, 1);
        mine.ranks[place] = rank;
        nearly_full = nearly_full || place >= chosen.most + kSlack - kThreads;
      }
    }
    if (__syncthreads_or(nearly_full) == 0 && first + kThreads < blocks) continue;
    for (BlockCandidates& row : candidates) {
      if (row.count > chosen.most) row.keep_best(chosen.most);
    }
    __syncthreads();
  }

  for (int row = 0; row < row_count; ++row) {
    if (blocks_of(row) <= chosen.most) continue;
    const uint64_t* ranks = candidates[row].ranks;
    for (int i = threadIdx.x; i < chosen.most; i += kThreads) {
      const int block = sampling::index_of(ranks[i]);
      int place = 0;
#pragma unroll 8
      for (int other = 0; other < chosen.most; ++other)
        place += sampling::index_of(ranks[other]) < block ? 1 : 0;
      chosen.blocks[static_cast<size_t>(first_row + row) * chosen.most + place] = block;
    }
  }
}

}  // namespace

void choose_chunk_blocks(const LaunchContext& context, const IndexerShape& shape, Rows rows,
                         const IndexerInputs& inputs, const ChosenBlocks& chosen) {
  launch(context, stream_blocks,
         {dim3(ceil_div(rows.count, kRows)), kThreads, kRows * (chosen.most + kSlack) * sizeof(uint64_t)},
         shape, rows, inputs, chosen);
}

}  // namespace strata::cuda
