// The values of a matrix in any format, for the kernels that need them as floats.
#pragma once

#include "kernels/cuda/quantize.cuh"
#include "kernels/formats/blocks.h"

namespace strata::cuda {

__device__ __forceinline__ uint32_t round_to_halves(float low, float high) {
  return same_bits<uint32_t>(__floats2half2_rn(low, high));
}

// Calls `put(i, value i, value i + 1)` for the even i.
template <class Put>
__device__ __forceinline__ void each_pair(const Group& group, Put put) {
  const auto value = [&](int i) {
    return fmaf(group.scale * static_cast<float>(group.multiplier[i / 16]),
                code_to_float(group.codes[i / 4], i % 4),
                -group.min_scale * static_cast<float>(group.min[i / 16]));
  };
#pragma unroll
  for (int i = 0; i < kGroupValues; i += 2) put(i, value(i), value(i + 1));
}

// The same, counting from value 32 * group of a row.
template <class Put>
__device__ __forceinline__ void dequantize_group(Format format, const uint8_t* row, int group,
                                                 const Codebooks& books, Put put) {
  Group unpacked;
  const bool floats = visit_format(format, [&]<Format F>(FormatTag<F>) {
    if constexpr (is_float(F)) {
      constexpr int kPieces = bytes_of(F, kGroupValues) / 16;
      uint4 pieces[kPieces];
#pragma unroll
      for (int i = 0; i < kPieces; ++i) pieces[i] = reinterpret_cast<const uint4*>(row)[group * kPieces + i];
      const auto* stored = reinterpret_cast<const uint8_t*>(pieces);
#pragma unroll
      for (int i = 0; i < kGroupValues; i += 2) put(i, float_at<F>(stored, i), float_at<F>(stored, i + 1));
    } else {
      unpacked = unpack<F>(row, group, books);
    }
    return is_float(F);
  });
  if (!floats) each_pair(unpacked, put);
}

// The same values in F16, two to a word.
__device__ __forceinline__ void dequantize_halves(Format format, const uint8_t* row, int group,
                                                  const Codebooks& books,
                                                  uint32_t (&pairs)[kGroupValues / 2]) {
  dequantize_group(format, row, group, books,
                   [&](int i, float first, float second) { pairs[i / 2] = round_to_halves(first, second); });
}

}  // namespace strata::cuda
