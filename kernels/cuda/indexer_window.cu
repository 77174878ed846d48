#include "kernels/cuda/indexer.h"
#include "kernels/cuda/select.cuh"

namespace strata::cuda {
namespace {

constexpr int kScoreThreads = 256;
constexpr int kKeyLanes = 4;  // threads that share a key
constexpr int kListThreads = 1024;

__device__ float dot_halves(uint4 a, uint4 b, float sum) {
  const uint32_t pairs[4][2] = {{a.x, b.x}, {a.y, b.y}, {a.z, b.z}, {a.w, b.w}};
  for (const auto& pair : pairs) {
    const float2 x = __half22float2(same_bits<__half2>(pair[0]));
    const float2 y = __half22float2(same_bits<__half2>(pair[1]));
    sum = fmaf(x.y, y.y, fmaf(x.x, y.x, sum));
  }
  return sum;
}

__global__ void score_blocks(IndexerShape shape, Rows rows, IndexerInputs inputs, ChosenBlocks chosen,
                             float* scores) {
  await_inputs();
  const size_t row = blockIdx.x;
  const RowInfo info = rows.info[row];
  const int blocks = chosen.complete_blocks(info.position);
  if (blocks <= chosen.most) return;
  const int pieces = shape.head_size / 8;
  const auto* queries = reinterpret_cast<const uint4*>(inputs.queries) + row * shape.heads * pieces;
  const auto* keys = reinterpret_cast<const uint4*>(inputs.keys) +
                     static_cast<size_t>(info.sequence) * inputs.capacity * pieces;

  constexpr int kAtOnce = kScoreThreads / kKeyLanes;
  for (int first = blockIdx.y * kAtOnce; first < blocks; first += gridDim.y * kAtOnce) {
    const int block = first + threadIdx.x / kKeyLanes;
    const uint4* key = keys + static_cast<size_t>(min(block, blocks - 1)) * pieces;
    float score = 0;
    for (int head = 0; head < shape.heads; ++head) {
      float sum = 0;
#pragma unroll 4
      for (int i = threadIdx.x % kKeyLanes; i < pieces; i += kKeyLanes)
        sum = dot_halves(queries[head * pieces + i], key[i], sum);
      score += fmaxf(reduce_lanes<Sum>(sum, kKeyLanes), 0);
    }
    if (block < blocks && threadIdx.x % kKeyLanes == 0) scores[row * inputs.capacity + block] = score;
  }
}

__global__ void __launch_bounds__(kListThreads)
    list_best(Rows rows, const float* scores, int capacity, ChosenBlocks chosen) {
  __shared__ int kept_by_warp[kListThreads / kWarp];
  await_inputs();
  const size_t row = blockIdx.x;
  const int blocks = chosen.complete_blocks(rows.info[row].position);
  if (blocks <= chosen.most) return;
  const auto rank_at = [&](int block) { return sampling::rank(scores[row * capacity + block], block); };
  const uint64_t bound = radix_select(blocks, rank_at, chosen.most);

  // A stream compaction: each warp counts the selected blocks in its range, then writes them after those of
  // the earlier warps.
  const int warp = threadIdx.x / kWarp;
  const int lane = threadIdx.x % kWarp;
  const int run = ceil_div(blocks, kListThreads) * kWarp;
  const auto selected_mask = [&](int first) {
    return __ballot_sync(kFullMask, first + lane < blocks && rank_at(first + lane) >= bound);
  };
  int kept = 0;
  for (int first = warp * run; first < (warp + 1) * run; first += kWarp) kept += __popc(selected_mask(first));
  if (lane == 0) kept_by_warp[warp] = kept;
  __syncthreads();
  int* next = chosen.blocks + row * chosen.most + reduce_lanes<Sum>(lane < warp ? kept_by_warp[lane] : 0);
  for (int first = warp * run; first < (warp + 1) * run; first += kWarp) {
    const unsigned mask = selected_mask(first);
    if ((mask >> lane & 1) != 0) next[__popc(mask & ((1U << lane) - 1))] = first + lane;
    next += __popc(mask);
  }
}

}  // namespace

void choose_window_blocks(const LaunchContext& context, const IndexerShape& shape, Rows rows,
                          const IndexerInputs& inputs, float* scores, const ChosenBlocks& chosen) {
  // A graph fixes the grid whatever the position, so the kernel has a grid-stride loop over the keys.
  launch(context, score_blocks,
         {dim3(rows.count, ceil_div(2 * context.multiprocessors, rows.count)), kScoreThreads}, shape, rows,
         inputs, chosen, scores);
  launch(context, list_best, {dim3(rows.count), kListThreads}, rows, scores, inputs.capacity, chosen);
}

}  // namespace strata::cuda
