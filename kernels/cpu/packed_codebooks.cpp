#include "kernels/cpu/packed_codebooks.h"

#include <algorithm>
#include <cassert>
#include <iterator>

#include "kernels/formats/codebooks.h"

namespace strata::cpu {
namespace {

int with_sign(int magnitude, int sign) { return sign * magnitude; }
int with_shift(int level, int sign) { return 8 * (level - 1) + sign; }

template <class Entry, size_t Count>
PackedCodebook pack(const Entry (&entries)[Count], int (*code)(int magnitude, int sign) = with_sign) {
  PackedCodebook book{};
  int magnitudes[8] = {};
  int* known = magnitudes;
  for (size_t e = 0; e < Count; ++e) {
    for (size_t i = 0; i < sizeof(Entry); ++i) {
      const int magnitude = static_cast<int>(entries[e] >> 8 * i & 255);
      const int* level = std::find(magnitudes, known, magnitude);
      assert(level < std::end(magnitudes) && magnitude < kLevelBias);
      if (level == known) *known++ = magnitude;
      book.entries[e] |= static_cast<uint32_t>(level - magnitudes)
                         << (i % 2 * 4 + i / 4 * 8 + i / 2 % 2 * 16);
    }
    if constexpr (sizeof(Entry) == 4) {
      book.planes[0][e] = static_cast<uint8_t>(book.entries[e]);
      book.planes[1][e] = static_cast<uint8_t>(book.entries[e] >> 16);
    }
  }
  for (int i = 0; i < 8; ++i) {
    book.levels[0] |= static_cast<uint64_t>(kLevelBias + code(magnitudes[i], 1)) << 8 * i;
    book.levels[1] |= static_cast<uint64_t>(kLevelBias + code(magnitudes[i], -1)) << 8 * i;
  }
  return book;
}

}  // namespace

const PackedCodebooks& packed_codebooks() {
  static const PackedCodebooks books{pack(kCodebooks.iq1, with_shift), pack(kCodebooks.iq2_xxs),
                                     pack(kCodebooks.iq2_xs),          pack(kCodebooks.iq2_s),
                                     pack(kCodebooks.iq3_xxs),         pack(kCodebooks.iq3_s)};
  return books;
}

}  // namespace strata::cpu
