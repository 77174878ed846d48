// A second order for a matrix's bytes, in which the GPU keeps its dense weights. A warp reads it with
// coalesced 16-byte loads, and each thread then has whole blocks of one row in its registers.
//
// A row is cut into segments, and four rows make a strip. The segments are numbered by strip, then by column,
// then by row. Every 32 of them are stored together: first each one's first 16 bytes, then each one's second,
// and last their tails. Zeros fill up the last segment of a row, the last strip and the last 32.
#pragma once

#include <bit>

#include "kernels/formats/format.h"

namespace strata {

inline constexpr int kStripRows = 4;

// The size of a format's segments.
struct Segment {
  static constexpr int kInterleaved = 32;
  static constexpr int kMostPieces = 13;

  int values;
  int pieces;      // of 16 bytes
  int tail_bytes;  // 0, 2, 4 or 8

  STRATA_INLINE static constexpr Segment of(Format format) {
    const BlockSize block = block_size(format);
    const int values = is_float(format) ? 128 / block.bytes : block.values > 128 ? block.values : 128;
    const auto bytes = static_cast<unsigned>(bytes_of(format, values));
    const unsigned tail = bytes % 16 == 0 ? 0 : std::bit_ceil(bytes % 16);
    return {values, static_cast<int>(bytes / 16 + tail / 16), static_cast<int>(tail % 16)};
  }

  [[nodiscard]] STRATA_INLINE constexpr int bytes() const { return 16 * pieces + tail_bytes; }
  [[nodiscard]] STRATA_INLINE int in_row(const Matrix& matrix) const {
    return ceil_div(matrix.columns, values);
  }

  // Where a piece of segment `index` is. Its tail follows its last piece.
  [[nodiscard]] STRATA_INLINE size_t offset(unsigned index, int piece) const {
    return static_cast<size_t>(index / kInterleaved) * (kInterleaved * bytes()) + piece * kInterleaved * 16 +
           index % kInterleaved * (piece < pieces ? 16 : tail_bytes);
  }
};

size_t interleaved_bytes(const Matrix& matrix);

// Reorders a matrix where it lies, at `data`. There must be room for interleaved_bytes.
void interleave(const Matrix& matrix, uint8_t* data);

}  // namespace strata
