// The registers that the SIMD kernels are written in, and what an instruction set must provide for them.
// The file that includes this defines STRATA_REGISTER_BYTES before, and the declared functions after.
//
// A register is divided into 64-bit words, one for each group of 32 weights: it takes all eight groups of
// a stripe with AVX-512, and four with AVX2. `first` is the first of them, and always a constant.
#pragma once

#include <immintrin.h>

#include "kernels/cpu/isas.h"
#include "kernels/cpu/packed_codebooks.h"

namespace strata::cpu {
namespace {

inline constexpr int kRegisterBytes = STRATA_REGISTER_BYTES;
inline constexpr int kRegisterGroups = kRegisterBytes / 8;
inline constexpr int kRegisterFloats = kRegisterBytes / 4;

using Bytes = uint8_t __attribute__((vector_size(kRegisterBytes)));
using Shorts = uint16_t __attribute__((vector_size(kRegisterBytes)));
using Ints = int32_t __attribute__((vector_size(kRegisterBytes)));
using Words = uint64_t __attribute__((vector_size(kRegisterBytes)));
using Floats = float __attribute__((vector_size(kRegisterBytes)));

// Codes of a whole byte are signed for AVX2, whose products would overflow otherwise. AVX-512 takes them
// unsigned, with this added.
inline constexpr int kWideBias = kRegisterBytes == 64 ? 128 : 0;

// Where a group's bytes or bits lie: each bit of its number adds one of the three steps.
struct Steps {
  uint64_t one = 0;
  uint64_t two = 2 * one;
  uint64_t four = 2 * two;

  [[nodiscard]] constexpr uint64_t of(int group) const {
    return group % 2 * one + group / 2 % 2 * two + group / 4 * four;
  }
};

// See PackedCodebook.
struct Planes {
  Bytes first;
  Bytes second;
};

template <class T>
STRATA_INLINE T load(const void* from) {
  T value;
  memcpy(&value, from, sizeof value);
  return value;
}

STRATA_INLINE Words splat(uint64_t word) { return Words{} + word; }

STRATA_INLINE Words per_group(Steps steps, int first) {
  Words words = {};
  STRATA_UNROLL
  for (int g = 0; g < kRegisterGroups; ++g) words[g] = steps.of(first + g);
  return words;
}

// Sixteen bytes, repeated through the register.
STRATA_INLINE Bytes table_of(uint64_t low, uint64_t high) {
  return Bytes(per_group({1, 0, 0}, 0) == 0 ? splat(low) : splat(high));
}

// The eight bytes that each group has at its offset from `base`.
template <uint64_t One, uint64_t Two = 2 * One, uint64_t Four = 2 * Two>
STRATA_INLINE Words load_words(const uint8_t* base, int first);

// The two F16 values that each group has at its offset from `base`.
template <uint64_t One, uint64_t Two = 2 * One, uint64_t Four = 2 * Two>
STRATA_INLINE Floats load_half_pairs(const uint8_t* base, int first);

// As many values as fill a register.
STRATA_INLINE Shorts widen_bytes(const uint8_t* from);
STRATA_INLINE Ints widen_signed_bytes(const uint8_t* from);
STRATA_INLINE Floats widen_halves(const uint8_t* from);
STRATA_INLINE Floats widen_bfloats(const uint8_t* from);

// Each byte picks one of its own sixteen neighbours, or 0 if its top bit is set.
STRATA_INLINE Bytes shuffle(Bytes bytes, Bytes picks);
// The low nibble of each byte picks from a table_of.
STRATA_INLINE Bytes look_up(Bytes table, Bytes nibbles);
STRATA_INLINE Ints gather(const uint32_t* table, Ints indices);
// Each byte picks an entry of an IQ3 codebook. Bit i of `ninth_bits` belongs to byte i.
template <int Entries>
STRATA_INLINE Planes look_up_iq3(const PackedCodebook& book, Words indices, uint64_t ninth_bits);

// The low 16 bits of each of `low`, below the high 16 bits of each of `high`.
STRATA_INLINE Ints join_shorts(Ints low, Ints high);
// Multiplies the first integers of each word.
STRATA_INLINE Ints multiply_first(Ints a, Ints b);
STRATA_INLINE Floats multiply_add(Floats a, Floats b, Floats c);

// Sums of four neighbouring products, added over Count registers. No code is above Largest.
template <int Largest, int Count>
STRATA_INLINE Ints dot(const Bytes* codes, const Bytes* activations);

// Two gathers from a PackedCodebook's entries, for the even and the odd pairs of bytes.
STRATA_INLINE Planes to_planes(Ints even, Ints odd) {
  return {Bytes(join_shorts(even, odd << 16)), Bytes(join_shorts(even >> 16, odd))};
}

}  // namespace
}  // namespace strata::cpu
