// How a decode window reads its input from several streams. docs/forward-pass.md has the formulas.
#pragma once

#include "kernels/cuda/residual.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// A window's low-rank vectors must fit in shared memory, and a row of `down` in a block's registers.
inline constexpr int kMostStreamRank = 3072;
inline constexpr int kMostStreamWidth = 7680;

// Floats of scratch for each row.
constexpr size_t stream_scratch_floats(int streams, int rank) {
  return static_cast<size_t>(streams) * (rank + kMostStreams);
}

// From the `normed` streams, in F32 and F16, makes `output` [rows][width] and, unless the connection injects
// nothing, the `stream_gates` of a ResidualUpdate. The products round their operands to F16, as a chunk's
// do.
void hyper_connection_window(const LaunchContext& context, Streams shape, const HyperConnection& connection,
                             const Operand& normed, float* scratch, float* stream_gates,
                             const Operand& output);

}  // namespace strata::cuda
