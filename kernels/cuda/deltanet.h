// The gated delta rule. docs/models.md has the formulas.
#pragma once

#include "kernels/cuda/queue.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// A thread keeps its part of the state in registers, so the size is fixed when compiling.
inline constexpr int kDeltaNetHeadSize = 128;

struct DeltaNetInputs {
  const float* qkv;    // [rows][qkv_width], after the convolution
  const float* gate;   // [rows][value_width]
  const float* alpha;  // [rows][value_heads], as projected
  const float* beta;   // the same
};

// Advances each row's sequence by one position, in order of the rows, and writes the normed and gated
// heads to `output` [rows][value_width]. `state` is [sequences][value_heads][value][key], and a row at
// position 0 starts from zero.
void run_deltanet(const Queue& queue, const DeltaNetShape& shape, const DeltaNet& weights, float epsilon,
                  Rows rows, const DeltaNetInputs& inputs, float* state, float* output);

}  // namespace strata::cuda
