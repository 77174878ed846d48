// The values of a matrix in any format, for the kernels that need them as floats.
#pragma once

#include "kernels/cuda/quantize.cuh"
#include "kernels/formats/blocks.h"

namespace strata::cuda {

// Values 32 * group onwards of a row.
__device__ __forceinline__ void dequantize_group(Format format, const uint8_t* row, int group,
                                                 const Codebooks& books, float (&values)[kGroupValues]) {
  Group unpacked;
  const bool floats = visit_format(format, [&]<Format F>(FormatTag<F>) {
    if constexpr (is_float(F)) {
      constexpr int kPieces = bytes_of(F, kGroupValues) / 16;
      uint4 stored[kPieces];
#pragma unroll
      for (int i = 0; i < kPieces; ++i) stored[i] = reinterpret_cast<const uint4*>(row)[group * kPieces + i];
#pragma unroll
      for (int i = 0; i < kGroupValues; ++i)
        values[i] = float_at<F>(reinterpret_cast<const uint8_t*>(stored), i);
    } else {
      unpacked = unpack<F>(row, group, books);
    }
    return is_float(F);
  });
  if (floats) return;
#pragma unroll
  for (int i = 0; i < kGroupValues; ++i) {
    values[i] = fmaf(unpacked.scale * static_cast<float>(unpacked.multiplier[i / 16]),
                     code_to_float(unpacked.codes[i / 4], i % 4),
                     -unpacked.min_scale * static_cast<float>(unpacked.min[i / 16]));
  }
}

}  // namespace strata::cuda
