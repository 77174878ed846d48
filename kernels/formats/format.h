// The tensor types that Strata reads, and a view of a matrix stored in one of them.
#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string_view>

#include "kernels/portable.h"

// Name, GGUF type id, values in a block, bytes in a block. blocks.h says what the bytes mean.
#define STRATA_FLOAT_FORMATS(X) \
  X(F32, 0, 1, 4)               \
  X(F16, 1, 1, 2)               \
  X(BF16, 30, 1, 2)

// The same, then the format's Multipliers, and whether it subtracts a min.
#define STRATA_BLOCK_FORMATS(X)             \
  X(Q4_0, 2, 32, 18, none, false)           \
  X(Q4_1, 3, 32, 20, none, true)            \
  X(Q5_0, 6, 32, 22, none, false)           \
  X(Q5_1, 7, 32, 24, none, true)            \
  X(Q8_0, 8, 32, 34, none, false)           \
  X(Q2_K, 10, 256, 84, per_half, true)      \
  X(Q3_K, 11, 256, 110, per_half, false)    \
  X(Q4_K, 12, 256, 144, per_group, true)    \
  X(Q5_K, 13, 256, 176, per_group, true)    \
  X(Q6_K, 14, 256, 210, per_half, false)    \
  X(IQ2_XXS, 16, 256, 66, per_group, false) \
  X(IQ2_XS, 17, 256, 74, per_half, false)   \
  X(IQ3_XXS, 18, 256, 98, per_group, false) \
  X(IQ1_S, 19, 256, 50, per_group, false)   \
  X(IQ4_NL, 20, 32, 18, none, false)        \
  X(IQ3_S, 21, 256, 110, per_group, false)  \
  X(IQ2_S, 22, 256, 82, per_half, false)    \
  X(IQ4_XS, 23, 256, 136, per_group, false) \
  X(IQ1_M, 29, 256, 56, per_half, false)    \
  X(MXFP4, 39, 32, 17, none, false)         \
  X(Q2_0, 42, 64, 18, none, false)

#define STRATA_FORMATS(X) STRATA_FLOAT_FORMATS(X) STRATA_BLOCK_FORMATS(X)

namespace strata {

enum class Format : uint8_t {
#define X(name, id, ...) name = (id),
  STRATA_FORMATS(X)
#undef X
};

inline constexpr Format kAllFormats[] = {
#define X(name, ...) Format::name,
    STRATA_FORMATS(X)
#undef X
};

// Kernels take a row 32 values at a time, so every row's length is a multiple of this.
inline constexpr int kGroupValues = 32;

struct BlockSize {
  int values;
  int bytes;
};

STRATA_INLINE constexpr BlockSize block_size(Format format) {
  switch (format) {
#define X(name, id, values, bytes, ...) \
  case Format::name:                    \
    return {values, bytes};
    STRATA_FORMATS(X)  // NOLINT(bugprone-branch-clone): some formats have equal sizes.
#undef X
  }
  return {1, 0};
}

STRATA_INLINE constexpr bool is_float(Format format) {
  return format == Format::F32 || format == Format::F16 || format == Format::BF16;
}

// How many integer multipliers a group of 32 values has beside its block's scale: none, one, or one for each
// half. It has as many mins, if it has any.
enum class Multipliers { none, per_group, per_half };

STRATA_INLINE constexpr Multipliers multipliers_of(Format format) {
#define X(name, id, values, bytes, multipliers, min) \
  if (format == Format::name) return Multipliers::multipliers;
  STRATA_BLOCK_FORMATS(X)
#undef X
  return Multipliers::none;
}

STRATA_INLINE constexpr bool has_min(Format format) {
#define X(name, id, values, bytes, multipliers, min) || ((min) && format == Format::name)
  return false STRATA_BLOCK_FORMATS(X);  // NOLINT(readability-simplify-boolean-expr)
#undef X
}

// `values` is a whole number of blocks.
STRATA_INLINE constexpr size_t bytes_of(Format format, size_t values) {
  return values / block_size(format).values * block_size(format).bytes;
}

template <Format F>
struct FormatTag {
  static constexpr Format value = F;
};

// Calls `visitor(FormatTag<format>{})`, which turns a run-time format into a compile-time one.
#ifdef __CUDACC__
#pragma nv_exec_check_disable
#endif
template <class Visitor>
STRATA_INLINE auto visit_format(Format format, Visitor&& visitor) {
  switch (format) {
#define X(name, ...) \
  case Format::name: \
    return visitor(FormatTag<Format::name>{});
    STRATA_FORMATS(X)
#undef X
  }
  __builtin_unreachable();
}

std::string_view format_name(Format format);
std::optional<Format> format_from_id(uint32_t gguf_type);

// `rows` rows of `columns` values, back to back as in a GGUF file, in CPU or GPU memory.
// It maps a vector of `columns` values to one of `rows`.
struct Matrix {
  const uint8_t* data = nullptr;
  Format format = Format::F32;
  int columns = 0;
  int rows = 0;
  bool interleaved = false;  // The bytes are in the order of interleaved.h instead, and `row` does not apply.

  [[nodiscard]] STRATA_INLINE size_t row_bytes() const { return bytes_of(format, columns); }
  [[nodiscard]] STRATA_INLINE size_t bytes() const { return row_bytes() * rows; }
  [[nodiscard]] STRATA_INLINE const uint8_t* row(size_t index) const { return data + index * row_bytes(); }
  [[nodiscard]] STRATA_INLINE bool empty() const { return rows == 0; }
};

// Writes the values that `data` holds. `values.size()` is a whole number of blocks.
void dequantize(Format format, const uint8_t* data, std::span<float> values);

}  // namespace strata
