// Copies and conversions between the other kernels.
#pragma once

#include "kernels/cuda/quantized.h"
#include "kernels/shapes.h"

namespace strata::cuda {

// Either side may be mapped. In a graph this costs less than a copy node. Copies whole 16-byte pieces.
void copy_bytes(const LaunchContext& context, void* to, const void* from, size_t bytes);

// to[to_rows[i]] = from[from_rows[i]], for `count` rows of `width` values. A null list means i.
void copy_rows(const LaunchContext& context, float* to, const int* to_rows, const float* from,
               const int* from_rows, int count, int width);

// Rounds an even number of BF16 values to F16, where they lie.
void bfloats_to_halves(const LaunchContext& context, uint8_t* values, size_t count);

// Makes the operand's other forms from its values. `count` is a multiple of 32. Values past the largest half
// become it.
void convert_operand(const LaunchContext& context, const Operand& operand, size_t count);

// These round silu(values * scale), and activation(gate, up), in the same way.
void silu_to_half(const LaunchContext& context, const float* values, float scale, size_t count, Half* output);
void activate_to_half(const LaunchContext& context, Activation activation, const float* gate, const float* up,
                      size_t count, Half* output);

// values = cap * tanh(values / cap)
void soft_cap(const LaunchContext& context, float* values, float cap, size_t count);

// Sets `*found`, which may be mapped, to 1 if an F32 or F16 value is infinite or NaN.
void find_non_finite(const LaunchContext& context, Format format, const uint8_t* values, size_t bytes,
                     int* found);

}  // namespace strata::cuda
