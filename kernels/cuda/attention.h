// Attention over an F16 cache, and the indexer that chooses what a query attends to.
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// The blocks of positions that each row attends to, besides its incomplete last block. A row with no more
// than `most` complete blocks attends to all of them, and its list is not used.
struct ChosenBlocks {
  int* blocks = nullptr;  // [rows][most], rising; null attends to every position
  int most = 0;
  int block_tokens = 1;
};

struct IndexerInputs {
  const Half* queries;  // [rows][heads][head_size]
  const Half* keys;     // [sequences][capacity][head_size], one for each block
  int capacity;
};

// Scores each row's complete blocks, by the sum over heads of max(0, query . key), and lists the best.
// Ties go to the earlier block. `scores` is scratch, [rows][capacity].
void choose_blocks(const Queue& queue, const IndexerShape& shape, Rows rows, const IndexerInputs& inputs,
                   float* scores, const ChosenBlocks& chosen);

struct AttentionInputs {
  const Half* queries;  // [rows][heads][head_size]
  const float* gates;   // the query projection, whose second halves gate the heads; null without gates
  const Half* keys;     // [sequences][kv_heads][capacity][head_size], with the rows' own already in it
  const Half* values;
  int capacity;
  ChosenBlocks chosen;
};

constexpr bool attention_supports(int head_size) {
  return head_size == 64 || head_size == 128 || head_size == 256;
}

// A decode window has too few rows to fill the card, so each row's keys are split, by its position alone,
// into up to this many runs.
inline constexpr int kAttentionSplits = 128;

constexpr size_t attention_scratch_floats(const AttentionShape& shape, int rows) {
  return static_cast<size_t>(rows) * shape.heads * kAttentionSplits * (shape.head_size + 4);
}

// Writes `output` [rows][heads][head_size]. With a null `scratch` the keys are not split.
void attend(const Queue& queue, const AttentionShape& shape, Rows rows, const AttentionInputs& inputs,
            float* scratch, float* output);

}  // namespace strata::cuda
