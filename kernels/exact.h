// The arithmetic of an expert, fixed to the last bit, so that it does not matter where one runs.
//
// The scalar, AVX2, AVX-512 and CUDA kernels all compute exactly this. Every operation is one IEEE
// operation, rounded to nearest; the build forbids the compilers to fuse any.
//
//   expert(x) = down . activation(gate . x, up . x)
//
// A bias, where a model has them, is added to the finished product.
//
// The dot product of a row with a vector has eight lanes, which suits both a quarter of a warp and a
// 256-bit register. Each lane starts at +0, and fold_lanes gives the result.
//
//   Block formats: the vector is quantised in groups of 32. Lane j takes the groups j, j + 8, j + 16 ...
//   in that order, each through add_group. The integer sums are exact, so their order is free.
//
//   F32, F16 and BF16: the vector stays as it is. 32 sums start at +0, and sum i % 32 takes
//   fma(row[i], x[i], sum) in order of i. Lane j is fold_four of the sums 4j to 4j + 3.
#pragma once

#include <cmath>

#include "kernels/formats/blocks.h"

namespace strata::exact {

inline constexpr int kLanes = 8;

// How 32 activations become signed bytes, given the largest of their magnitudes.
struct Quantizer {
  float scale;  // activation = scale * code
  float inverse;

  // Below this the inverse could overflow, so the whole group counts as zero.
  static constexpr float kSmallest = 0x1p-100F;

  STRATA_INLINE explicit Quantizer(float largest)
      : scale(largest / 127.0F), inverse(largest >= kSmallest ? 127.0F / largest : 0.0F) {}

  // Ties go to the even code.
  [[nodiscard]] STRATA_INLINE int code(float activation) const {
#ifdef __CUDA_ARCH__
    return __float2int_rn(activation * inverse);
#else
    return static_cast<int>(std::lrint(activation * inverse));
#endif
  }
};

// Adds one group to its lane. For each half h, `products[h]` is the sum of weight code times
// activation code and `sums[h]` the sum of the activation codes.
template <Format F>
STRATA_INLINE float add_group(float lane, const Group& weights, float activation_scale,
                              const int (&products)[2], const int (&sums)[2]) {
  const int total = weights.multiplier[0] * products[0] + weights.multiplier[1] * products[1];
  lane = fmaf(weights.scale * activation_scale, static_cast<float>(total), lane);
  if constexpr (has_min(F)) {
    const int offset = weights.min[0] * sums[0] + weights.min[1] * sums[1];
    lane = fmaf(-(weights.min_scale * activation_scale), static_cast<float>(offset), lane);
  }
  return lane;
}

STRATA_INLINE float fold_four(const float* sums) { return (sums[0] + sums[1]) + (sums[2] + sums[3]); }

// The order of a warp's butterfly, and of halving a register: lanes 4 apart, then 2, then 1.
STRATA_INLINE float fold_lanes(const float (&lane)[kLanes]) {
  return ((lane[0] + lane[4]) + (lane[2] + lane[6])) + ((lane[1] + lane[5]) + (lane[3] + lane[7]));
}

// e^x within 2 units in the last place, for x clamped to [-87, 87].
STRATA_INLINE float exp(float x) {
  x = x < -87.0F ? -87.0F : x > 87.0F ? 87.0F : x;
  // x = n ln 2 + r. Adding 1.5 * 2^23 rounds n to an integer and leaves it in the lowest bits.
  const float shifted = fmaf(x, 0x1.715476p0F, 0x1.8p23F);
  const float n = shifted - 0x1.8p23F;
  const float r = fmaf(n, 0x1.05c61p-29F, fmaf(n, -0x1.62e43p-1F, x));
  // Taylor's series: as |r| <= 0.35, the first term left out is below 2^-27.
  float series = fmaf(1.0F / 5040, r, 1.0F / 720);
  series = fmaf(series, r, 1.0F / 120);
  series = fmaf(series, r, 1.0F / 24);
  series = fmaf(series, r, 1.0F / 6);
  series = fmaf(series, r, 0.5F);
  series = fmaf(series, r, 1.0F);
  series = fmaf(series, r, 1.0F);
  return series * same_bits<float>((same_bits<uint32_t>(shifted) + 127) << 23);
}

STRATA_INLINE float sigmoid(float x) { return 1.0F / (1.0F + exp(-x)); }
STRATA_INLINE float silu(float x) { return x / (1.0F + exp(-x)); }
STRATA_INLINE float swiglu(float gate, float up) { return silu(gate) * up; }

// GELU in its tanh form, where (1 + tanh y) / 2 = sigmoid(2y).
STRATA_INLINE float geglu(float gate, float up) {
  return gate * sigmoid(1.5957691F * gate * fmaf(0.044715F * gate, gate, 1.0F)) * up;
}

// gpt-oss's. The comparisons let a NaN pass.
STRATA_INLINE float clamped_swiglu(float gate, float up) {
  gate = gate > 7.0F ? 7.0F : gate;
  up = up < -7.0F ? -7.0F : up > 7.0F ? 7.0F : up;
  return gate * sigmoid(1.702F * gate) * (up + 1.0F);
}

// cap * tanh(x / cap). The last term is 0, unless x is not finite and the result must not be either.
STRATA_INLINE float soft_cap(float x, float cap) {
  return cap * fmaf(2.0F, sigmoid(2.0F / cap * x), -1.0F) + 0.0F * x;
}

}  // namespace strata::exact
