#include "kernels/cuda/heads.h"
#include "kernels/cuda/quantize.cuh"

namespace strata::cuda {
namespace {

constexpr int kWarps = 4;
constexpr int kMostSize = 512;

struct HeadSets {
  HeadSet sets[kMostHeadSets];
  int heads;
};

// A warp for each head of each row.
__global__ void prepare(const __grid_constant__ HeadSets all, Rows rows, Rope rope, RotarySections sections,
                        const double* frequencies, float epsilon) {
  __shared__ __align__(16) float by_warp[kWarps][kMostSize];
  launch_dependents();
  const int lane = threadIdx.x % kWarp;
  int head = blockIdx.y * kWarps + threadIdx.x / kWarp;
  if (head >= all.heads) return;
  int index = 0;
  while (head >= all.sets[index].heads) head -= all.sets[index++].heads;
  const HeadSet& set = all.sets[index];
  const RowInfo info = rows.info[blockIdx.x];
  const bool due = info.position >= 0 && (info.position + 1) % set.block_tokens == 0;
  const RotaryPosition rotary = set.block_tokens > 1 ? info.block_rotary : info.rotary;
  if (set.norm != nullptr && kWarp * lane < set.size) prefetch(set.norm + kWarp * lane);
  if (set.rotated && lane < rope.size / 2) prefetch(frequencies + lane);
  await_inputs();
  if (!due) return;

  const size_t row_head = static_cast<size_t>(blockIdx.x) * set.heads + head;
  float* values = by_warp[threadIdx.x / kWarp];
  float squares = 0;
#pragma unroll 8
  for (int i = lane; i < set.size; i += kWarp) {
    float value = set.input[row_head * set.stride + i];
    if (set.bias != nullptr) value += set.bias[head * set.stride + i];
    squares = fmaf(value, value, squares);
    values[i] = set.norm != nullptr ? value * set.norm[i] : value;
  }
  const float scale = set.norm != nullptr ? rsqrtf(reduce_lanes<Sum>(squares) / set.size + epsilon) : 1;
  __syncwarp();

  for (int pair = lane; set.rotated && pair < rope.size / 2; pair += kWarp) {
    // In F32 the angle would be off by a hundredth of a radian at the end of a long context.
    const double angle = frequencies[pair] * sections.position_of(pair, rotary);
    float sine;
    float cosine;
    sincospif(2 * static_cast<float>(angle - floor(angle)), &sine, &cosine);
    float& a = values[rope.adjacent_pairs ? 2 * pair : pair];
    float& b = values[rope.adjacent_pairs ? 2 * pair + 1 : pair + rope.size / 2];
    const float rotated_a = a * cosine - b * sine;
    b = b * cosine + a * sine;
    a = rotated_a;
  }
  __syncwarp();

  const size_t entry = set.capacity == 0 ? row_head
                                         : (static_cast<size_t>(info.sequence) * set.capacity +
                                            info.position / set.block_tokens % set.capacity) *
                                                   set.heads +
                                               head;
  if (set.output.scales == nullptr) {
    auto* output = static_cast<uint32_t*>(set.output.data) + entry * set.size / 2;
    for (int i = lane; i < set.size / 2; i += kWarp)
      output[i] = to_halves(values[2 * i] * scale, values[2 * i + 1] * scale);
    return;
  }
  for (int i = 4 * lane; i < set.size; i += 4 * kWarp) {
    const QuantizedFour four = quantize_four(load_4(values + i));
    const size_t at = entry * set.size + i;
    static_cast<uint32_t*>(set.output.data)[at / 4] = four.codes;
    if (lane % 8 == 0) set.output.scales[at / kGroupValues] = to_halves(four.summary.scale * scale, 0);
  }
}

}  // namespace

void prepare_heads(const LaunchContext& context, std::span<const HeadSet> sets, Rows rows, const Rope& rope,
                   RotarySections sections, const double* frequencies, float epsilon) {
  HeadSets all{};
  for (size_t i = 0; i < sets.size(); ++i) {
    all.sets[i] = sets[i];
    all.heads += sets[i].heads;
  }
  launch(context, prepare, {dim3(rows.count, ceil_div(all.heads, kWarps)), kWarps * kWarp}, all, rows, rope,
         sections, frequencies, epsilon);
}

}  // namespace strata::cuda
