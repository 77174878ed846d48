// The gated delta rule. docs/forward-pass.md has the formulas.
#pragma once

#include "kernels/cuda/convolution.h"
#include "kernels/cuda/quantized.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// A thread keeps its part of the state in registers, so this is fixed when compiling.
inline constexpr int kDeltaNetHeadSize = 128;

STRATA_INLINE Convolution deltanet_convolution(const DeltaNetShape& shape, const float* weights = nullptr) {
  return {Convolution::Kind::silu, shape.qkv_width(), shape.conv_taps, 1, weights};
}

// The outputs of the layer's input projections.
struct DeltaNetInputs {
  const float* qkv;    // [rows][qkv_width]
  const float* gate;   // [rows][value_width]
  const float* alpha;  // [rows][value_heads]
  const float* beta;   // the same
};

// What one row does to one head's state.
struct alignas(16) DeltaUpdate {
  float key[kDeltaNetHeadSize];
  float values[kDeltaNetHeadSize];
  float decay;
  float beta;
};

// A layer's recurrent state. A row at position 0 starts from zero.
struct DeltaNetState {
  float* history = nullptr;       // the convolution's
  float* states = nullptr;        // [value_heads][value][key], of sequence 0
  DeltaUpdate* drafts = nullptr;  // [kMaxWindow][value_heads], by row of the last window
  size_t sequence_stride = 0;     // floats from one sequence's states to the next one's

  static constexpr size_t state_floats(const DeltaNetShape& shape) {
    return static_cast<size_t>(shape.value_heads) * kDeltaNetHeadSize * kDeltaNetHeadSize;
  }
};

// Both advance each row's sequence by one position, in order of the rows, and write the normed and gated
// heads to `output` [rows][value_width].
//
// In a window, drafts leave the states as they were, and their updates are put aside. So does every row if
// `*stalled` is not 0, since its inputs are then rubbish. `stalled` may be null.
void run_deltanet_window(const LaunchContext& context, const DeltaNetShape& shape, const DeltaNet& weights,
                         float epsilon, Rows rows, const DeltaNetInputs& inputs, const DeltaNetState& memory,
                         const Operand& output, const uint32_t* stalled = nullptr);

size_t deltanet_scratch_bytes(const DeltaNetShape& shape, int rows);

// A chunk is of one sequence. Its output is in F16 alone, and `output.values` is more scratch.
void run_deltanet_chunk(const LaunchContext& context, const DeltaNetShape& shape, const DeltaNet& weights,
                        float epsilon, Rows rows, const DeltaNetInputs& inputs, const DeltaNetState& memory,
                        uint8_t* scratch, const Operand& output);

// Some rows of the last window, which were drafts of one sequence.
struct AcceptedDrafts {
  int sequence;
  int first_row;
  int count;
};

// Applies their updates, to the same bits as if they had been ordinary rows. The states of `layers` layers
// follow those of `first` without a gap, and so do their drafts.
void keep_deltanet_drafts(const LaunchContext& context, const DeltaNetShape& shape,
                          const DeltaNetState& first, int layers, AcceptedDrafts kept);

}  // namespace strata::cuda
