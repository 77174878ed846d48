// What the window's and the chunk's DeltaNet kernels share.
#pragma once

#include "kernels/cuda/deltanet.h"
#include "kernels/cuda/quantize.cuh"

namespace strata::cuda::delta {

constexpr int kSize = kDeltaNetHeadSize;
static_assert(kSize == 4 * kWarp, "a warp takes a head's vector, four values to a lane");

__device__ __forceinline__ float4 unit_key(float4 x) {
  return x * rsqrtf(reduce_lanes<Sum>(dot_4(x, x)) + 1e-6F);
}

__device__ __forceinline__ float4 unit_query(float4 x) { return unit_key(x) * rsqrtf(kSize); }

__device__ __forceinline__ float log_decay_of(float rate, float biased_alpha) {
  return rate * (fmaxf(biased_alpha, 0) + log1pf(expf(-fabsf(biased_alpha))));
}

// Applies the RMS norm and the gate to one head, of which each lane of the warp holds four values.
__device__ __forceinline__ float4 finish_head(float4 x, float4 norm, float epsilon, float4 gate,
                                              bool sigmoid_gate) {
  const float4 sigmoids = sigmoid_4(gate);
  const float scale = rsqrtf(reduce_lanes<Sum>(dot_4(x, x)) / kSize + epsilon);
  return x * scale * norm * (sigmoid_gate ? sigmoids : sigmoids * gate);
}

}  // namespace strata::cuda::delta
