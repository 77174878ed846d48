// Turns projected queries, keys and values into what attention and the indexer read: normed, rotated by
// position and rounded to F16 or int8.
#pragma once

#include <span>

#include "kernels/cuda/quantized.h"
#include "kernels/shapes.h"

namespace strata::cuda {

struct HeadSet {
  const float* input = nullptr;  // [rows][heads][stride], of which a head's first `size` values count
  int heads = 0;
  int size = 0;  // a multiple of 32, and at most 512
  int stride = 0;
  const float* norm = nullptr;  // null leaves the values as they are
  bool rotated = false;

  // With a capacity of 0, `output` is [rows][heads][size]. Otherwise it is a cache,
  // [sequences][capacity][heads][size], with an entry for each block of positions. A row that ends a block
  // writes that entry, rotated by the block's first position. Past the last entry they start again.
  HeadStore output;
  int capacity = 0;
  int block_tokens = 1;

  const float* bias = nullptr;  // [heads][stride], added to the input; may be null
};

inline constexpr int kMostHeadSets = 5;

// `frequencies[i]` is how many turns pair i makes from one position to the next.
void prepare_heads(const LaunchContext& context, std::span<const HeadSet> sets, Rows rows, const Rope& rope,
                   RotarySections sections, const double* frequencies, float epsilon);

}  // namespace strata::cuda
