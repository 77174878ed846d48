// What lets one function compile for both the CPU and the GPU.
#pragma once

#include <cstdint>
#include <cstring>

#ifdef __F16C__
#include <immintrin.h>
#endif

#ifdef __CUDACC__
#include <cuda_fp16.h>
#define STRATA_INLINE __host__ __device__ __forceinline__
#else
#define STRATA_INLINE inline __attribute__((always_inline))
#endif

#ifdef __CUDA_ARCH__
#define STRATA_UNROLL _Pragma("unroll")
#elif defined(__CUDACC__)
#define STRATA_UNROLL
#else
#define STRATA_UNROLL _Pragma("GCC unroll 8")
#endif

namespace strata {

template <class T>
STRATA_INLINE constexpr T ceil_div(T value, T step) {
  return (value + step - 1) / step;
}

template <class T>
STRATA_INLINE constexpr T round_up(T value, T step) {
  return ceil_div(value, step) * step;
}

template <class To, class From>
STRATA_INLINE To same_bits(From from) {
  static_assert(sizeof(To) == sizeof(From));
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}

// Exact for every IEEE half, subnormals included.
STRATA_INLINE float half_to_float(uint16_t half) {
#ifdef __CUDA_ARCH__
  return __half2float(__ushort_as_half(half));
#elif defined(__F16C__) && !defined(__CUDACC__)
  return _cvtsh_ss(half);
#else
  const uint32_t sign = (half & 0x8000U) << 16;
  const uint32_t rest = (half & 0x7FFFU) << 13;
  if (rest >= 0x7C00U << 13) return same_bits<float>(sign | rest | 0x7F800000U);
  return same_bits<float>(sign | rest) * 0x1p112F;  // The factor moves the exponent's bias.
#endif
}

STRATA_INLINE float bfloat_to_float(uint16_t bfloat) { return same_bits<float>(uint32_t{bfloat} << 16); }

}  // namespace strata
