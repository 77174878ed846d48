// Quantises activations by the rule of kernels/exact.h.
#pragma once

#include "kernels/cuda/device.cuh"
#include "kernels/cuda/quantized.h"
#include "kernels/exact.h"

namespace strata::cuda {

struct QuantizedEight {
  uint2 codes;
  GroupSummary summary;  // right in the first of the four threads
};

// Whole warps call this. Four neighbouring threads take a group, eight values each.
__device__ __forceinline__ QuantizedEight quantize_eight(const float* values) {
  const float4 low = load_4(values);
  const float4 high = load_4(values + 4);
  const float x[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
  // As integers, magnitudes keep their order and a NaN beats them all, so it reaches the scale.
  uint32_t largest = 0;
  for (const float value : x) largest = max(largest, __float_as_uint(fabsf(value)));
  const exact::Quantizer quantizer(__uint_as_float(reduce_lanes<Max>(largest, 4)));
  uint32_t words[2] = {};
#pragma unroll
  for (int i = 0; i < 8; ++i) words[i / 4] |= (quantizer.code(x[i]) & 255) << i % 4 * 8;
  constexpr int kOnes = blocks::kEachByte;
  const int own = __dp4a(static_cast<int>(words[0]), kOnes, __dp4a(static_cast<int>(words[1]), kOnes, 0));
  const int sum = reduce_lanes<Sum>(own, 2);
  const int second_sum = __shfl_xor_sync(kWholeWarp, sum, 2);
  return {{words[0], words[1]},
          {quantizer.scale, {static_cast<int16_t>(sum), static_cast<int16_t>(second_sum)}}};
}

// Byte `i` of four signed codes. The code plus 128 becomes the low byte of the float 2^23, which is cheaper
// than a conversion.
__device__ __forceinline__ float code_to_float(uint32_t codes, int i) {
  return __uint_as_float(__byte_perm(codes ^ 0x80808080, 0x4B000000, 0x7440 + i)) - (0x1p23F + 128);
}

}  // namespace strata::cuda
