// Attention over a KV cache.
#pragma once

#include "kernels/cuda/indexer.h"
#include "kernels/cuda/quantized.h"

namespace strata::cuda {

struct AttentionInputs {
  const Half* queries;  // [rows][heads][head_size]
  const float* gates;   // the query projection, whose second halves gate the heads; null without gates
  HeadStore keys;       // [sequences][capacity][kv_heads][head_size], with the rows' own already in it
  HeadStore values;
  int capacity;  // A position has the entry of its remainder, so a sliding layer's cache is a ring.
  ChosenBlocks chosen;
  const float* sinks = nullptr;  // see Attention
};

constexpr bool attention_supports(int head_size) {
  return head_size == 64 || head_size == 128 || head_size == 256 || head_size == 512;
}

// A decode window has too few rows to fill the card, so each row's keys are split into up to this many
// ranges, which depend on its position alone. With 32, a step of 35B at 4,096 tokens takes 1.5% longer on
// an H100.
inline constexpr int kAttentionSplits = 128;

constexpr size_t attention_scratch_floats(const AttentionShape& shape, int rows) {
  return static_cast<size_t>(rows) * shape.heads * kAttentionSplits * (shape.head_size + 4);
}

// Writes `output` [rows][heads][head_size]. With a null `scratch` the keys are not split, and the rows must
// be of one sequence, in order of position. Each attends to the entries up to its position.
void attend(const LaunchContext& context, const AttentionShape& shape, Rows rows,
            const AttentionInputs& inputs, float* scratch, const Operand& output);

}  // namespace strata::cuda
