// What every CUDA kernel is given: where to run, and which rows it works on.
//
// The functions in this folder only enqueue. They neither allocate nor wait, so a graph can capture them,
// and a launch that fails shows in cudaGetLastError. Pointers are to GPU memory unless they say "mapped".
// Arrays are row-major and 16-byte aligned. No kernel uses floating-point atomics, and in a window none lets
// a row's result depend on the other rows.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/formats/codebooks.h"
#include "kernels/mailbox.h"
#include "kernels/rotary.h"
#include "kernels/sampling.h"

namespace strata::cuda {

using Half = uint16_t;

struct LaunchContext {
  cudaStream_t stream = nullptr;
  const Codebooks* codebooks = nullptr;
  int multiprocessors = 0;
  int multiprocessor_shared_bytes = 0;
  int block_shared_bytes = 0;  // kBlockSharedBytes or kLargerBlockSharedBytes
  // The __CUDA_ARCH__ of the running code, as in 86. It is below the card's own where the driver compiled
  // older PTX.
  int architecture = 0;
  // Programmatic dependent launch (sm_90 on): a kernel may load its weights before the previous one has
  // ended.
  bool dependent_launch = false;
};

struct RowInfo {
  int position;  // a row below 0 is left out of every history and cache
  int sequence;
  int index_in_sequence;  // how many of the rows just before this one belong to its sequence
  int draft;              // not 0: the row is speculative, and joins its sequence only if it is kept
  int in_image;
  RotaryPosition rotary;
  RotaryPosition block_rotary;  // of the first position in its block of the indexer
};

struct Rows {
  const RowInfo* info = nullptr;
  int count = 0;
};

// Shared memory that a block may take on every card from sm_75 on, and from sm_80 on.
inline constexpr int kBlockSharedBytes = 64 * 1024;
inline constexpr int kLargerBlockSharedBytes = 99 * 1024;

// Fails if this build has no code for the current GPU.
cudaError_t probe_kernels(int* architecture);

}  // namespace strata::cuda
