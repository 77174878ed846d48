#include "kernels/formats/interleaved.h"

#include <algorithm>
#include <array>
#include <vector>

namespace strata {

static_assert(std::ranges::all_of(kAllFormats, [](Format format) {
  return Segment::of(format).pieces <= Segment::kMostPieces;
}));

size_t interleaved_bytes(const Matrix& matrix) {
  const Segment segment = Segment::of(matrix.format);
  const size_t count = round_up<size_t>(matrix.rows, kStripRows) * segment.in_row(matrix);
  return round_up<size_t>(count, Segment::kInterleaved) * segment.bytes();
}

// Any 32 rows are a whole number of runs of 32 segments, and no row moves towards the start. So the rows can
// move 32 at a time, the last first.
void interleave(const Matrix& matrix, uint8_t* data) {
  constexpr int kRows = Segment::kInterleaved;
  const Segment segment = Segment::of(matrix.format);
  const size_t stored_bytes = bytes_of(matrix.format, segment.values);
  const size_t row_bytes = matrix.row_bytes();
  const int in_row = segment.in_row(matrix);
  std::vector<uint8_t> rows;
  for (int first = (matrix.rows - 1) / kRows * kRows; first >= 0; first -= kRows) {
    const Matrix part{data + first * row_bytes, matrix.format, matrix.columns,
                      std::min(kRows, matrix.rows - first)};
    rows.assign(part.data, part.data + part.bytes());
    uint8_t* to = data + segment.offset(first * in_row, 0);
    std::fill_n(to, interleaved_bytes(part), 0);
    for (int row = 0; row < part.rows; ++row) {
      for (int column = 0; column < in_row; ++column) {
        std::array<uint8_t, size_t{16} * (Segment::kMostPieces + 1)> padded{};
        const size_t start = column * stored_bytes;
        std::copy_n(&rows[row * row_bytes + start], std::min(stored_bytes, row_bytes - start),
                    padded.begin());
        const int index = (row / kStripRows * in_row + column) * kStripRows + row % kStripRows;
        for (int piece = 0; piece < segment.pieces; ++piece)
          std::memcpy(to + segment.offset(index, piece), &padded[size_t{16} * piece], 16);
        std::memcpy(to + segment.offset(index, segment.pieces), &padded[size_t{16} * segment.pieces],
                    segment.tail_bytes);
      }
    }
  }
}

}  // namespace strata
