// The experts of a prefill chunk on int8 tensor cores. Gate and up share a pass, whose epilogue activates and
// quantises their results.
//
// Weights keep their exact values and each group's sum is an exact integer. So, beside quantising the input,
// the only error is that of adding the groups up in F32. Neither the size of a batch nor the prefetch depth
// changes a bit.
#pragma once

#include "kernels/cuda/matmul.h"
#include "kernels/cuda/quantized.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// A batch has up to the first number of rows. One of up to the second takes a kernel with fewer registers.
// With 64 for the first, 35B reads prompts 6% slower in the desktop profile, and as fast on an H100.
inline constexpr int kFusedBatchRows = 96;
inline constexpr int kSmallBatchRows = 32;

// sm_75 lacks cp.async and the int8 MMA shapes that the kernel uses.
inline bool has_fused_kernel(const LaunchContext& context) { return context.architecture >= 80; }

// F32, F16 and BF16 experts would lose precision in int8.
inline bool can_fuse(const Expert& shapes) {
  return !is_float(shapes.gate.format) && shapes.up.format == shapes.gate.format &&
         !is_float(shapes.down.format);
}

// Two groups of a quantised vector, as the kernel copies them to shared memory. Past a vector's end the codes
// and the scale are zero.
struct alignas(16) GroupPair {
  static constexpr int kValues = 2 * kGroupValues;

  int8_t codes[kValues];
  float scales[2];
  // The sum of each group's codes, as an F32. If the weights have a min for each half of a group, it is two
  // F16s.
  uint32_t sums[2];
};

constexpr int group_pairs(int values) { return ceil_div(values, GroupPair::kValues); }

// Quantises `rows` vectors for a product with `matrix`.
void quantize_pairs(const LaunchContext& context, const Matrix& matrix, const float* values, int rows,
                    GroupPair* output);

struct FusedBatches {
  const ExpertBatch* batches;  // the large ones, then the small ones
  int large;
  int small;
};

// inner[i] = activation(gate . input[gather[i]], up . input[gather[i]]) for each entry i of the batches.
// The weights are fetched `prefetch_depth` (1 or 2) superblocks of 256 columns ahead.
void fused_gate_up(const LaunchContext& context, const ExpertLayout& layout, Activation activation,
                   const FusedBatches& batches, const GroupPair* input, const int* gather, int prefetch_depth,
                   GroupPair* inner);

// output[scatter[i]] = down . inner[i]
void fused_down(const LaunchContext& context, const ExpertLayout& layout, const FusedBatches& batches,
                const GroupPair* inner, const int* scatter, float* output);

}  // namespace strata::cuda
