// Copies and conversions between the other kernels.
#pragma once

#include "kernels/cuda/queue.h"

namespace strata::cuda {

// Either side may be mapped. In a graph this costs less than a copy node. Copies whole 16-byte pieces.
void copy_bytes(const Queue& queue, void* to, const void* from, size_t bytes);

// `count` is a multiple of 4. Values past the largest half become it.
void round_to_half(const Queue& queue, const float* values, size_t count, Half* output);

// The same for silu(gate) * up.
void swiglu_to_half(const Queue& queue, const float* gate, const float* up, size_t count, Half* output);

}  // namespace strata::cuda
