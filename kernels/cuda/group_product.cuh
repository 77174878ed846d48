// The product of 32 weights with 32 quantised activations, as kernels/exact.h defines it.
#pragma once

#include "kernels/cuda/quantized.h"
#include "kernels/exact.h"

namespace strata::cuda {

template <Format F>
__device__ __forceinline__ float add_group(float sum, const Group& weights, uint4 first_half,
                                           uint4 second_half, GroupScale summary) {
  const uint32_t codes[8] = {first_half.x,  first_half.y,  first_half.z,  first_half.w,
                             second_half.x, second_half.y, second_half.z, second_half.w};
  // With one multiplier for the group, the halves need not be kept apart.
  constexpr bool kHalves = multipliers_of(F) == Multipliers::per_half;
  int products[2] = {};
#pragma unroll
  for (int w = 0; w < 8; ++w) {
    int& product = products[kHalves ? w / 4 : 0];
    product = __dp4a(static_cast<int>(weights.codes[w]), static_cast<int>(codes[w]), product);
  }
  const int sums[2] = {summary.sums[0] + (kHalves ? 0 : summary.sums[1]), kHalves ? summary.sums[1] : 0};
  return exact::add_group<F>(sum, weights, summary.scale, products, sums);
}

}  // namespace strata::cuda
