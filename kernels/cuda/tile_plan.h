// Chooses the tiles of the decode kernels (tile.cuh). Plain C++.
#pragma once

#include <algorithm>

#include "kernels/cuda/queue.h"
#include "kernels/formats/format.h"

namespace strata::cuda {

inline constexpr int kTileThreads = 256;

// The vectors that one unpacking of a tile serves. A wider window takes further passes over the tile.
inline constexpr int kVectorsAtOnce = 4;

// What a block's tile and vectors may take together: the rest is for the kernels' static arrays.
inline constexpr size_t kTileSharedBytes = kBlockSharedBytes - 2048;

// Room for `rows` rows that start at any address.
STRATA_INLINE size_t tile_bytes(const Matrix& matrix, int rows) {
  return round_up<size_t>(matrix.row_bytes() * rows, 16) + 16;
}

// 32 codes, a scale and two sums for each group.
inline size_t vector_bytes(const Matrix& matrix) {
  return is_float(matrix.format) ? 0 : static_cast<size_t>(matrix.columns) / kGroupValues * 40;
}

// Whether the decode kernels can take `rows` rows of this length at once, and a vector.
inline bool tile_fits(const Matrix& matrix, int rows) {
  return rows * tile_bytes(matrix, 1) + vector_bytes(matrix) <= kTileSharedBytes;
}

// The rows in a tile: a power of two up to `most`. A multiprocessor should hold four tiles or more, so that
// some load while others compute, and past 37 KiB a matrix has too few tiles to fill a large card.
inline int tile_rows(const Queue& queue, size_t row_bytes, int most) {
  const size_t budget = std::min(37 * 1024, queue.multiprocessor_shared_bytes / 4 - 4096);
  int rows = most;
  while (rows > 1 && rows * row_bytes > budget) rows /= 2;
  return rows;
}

// How many of a window's vectors fit beside a tile.
inline int vectors_per_pass(size_t tile_bytes, size_t vector_bytes, int window) {
  int vectors = std::min(window, kVectorsAtOnce);
  while (vectors > 1 && tile_bytes + vectors * vector_bytes > kTileSharedBytes) --vectors;
  return vectors;
}

}  // namespace strata::cuda
