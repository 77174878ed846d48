// The SIMD kernels in 256-bit registers. simd.h says what each function here does.
#define STRATA_REGISTER_BYTES 32
#include "kernels/cpu/simd_kernels.h"

namespace strata::cpu {
namespace {

// Two groups' words, in both halves of the register. Broadcasts from memory and blends are the cheapest
// instructions there are.
template <uint64_t Step>
STRATA_INLINE __m256i load_two_words(const uint8_t* from) {
  if constexpr (Step == 8) return _mm256_broadcastsi128_si256(load<__m128i>(from));
  const auto early = __m256i(splat(load<uint64_t>(from)));
  return Step == 0 ? early : _mm256_blend_epi32(early, __m256i(splat(load<uint64_t>(from + Step))), 0xCC);
}

template <uint64_t One, uint64_t Two, uint64_t Four>
STRATA_INLINE Words load_words(const uint8_t* base, int first) {
  base += first / 4 * Four;
  if constexpr (One == 8 && Two == 16) return load<Words>(base);
  const __m256i early = load_two_words<One>(base);
  return Words(Two == 0 ? early : _mm256_blend_epi32(early, load_two_words<One>(base + Two), 0xF0));
}

template <uint64_t One, uint64_t Two, uint64_t Four>
STRATA_INLINE Floats load_half_pairs(const uint8_t* base, int first) {
  const auto two_pairs = [](const uint8_t* from) {
    const __m128i early = _mm_set1_epi32(load<int>(from));
    return One == 0 ? early : _mm_blend_epi32(early, _mm_set1_epi32(load<int>(from + One)), 0xA);
  };
  base += first / 4 * Four;
  return _mm256_cvtph_ps(_mm_blend_epi32(two_pairs(base), two_pairs(base + Two), 0xC));
}

STRATA_INLINE Shorts widen_bytes(const uint8_t* from) {
  return Shorts(_mm256_cvtepu8_epi16(load<__m128i>(from)));
}

STRATA_INLINE Ints widen_signed_bytes(const uint8_t* from) {
  return Ints(_mm256_cvtepi8_epi32(_mm_cvtsi64_si128(load<int64_t>(from))));
}

STRATA_INLINE Floats widen_halves(const uint8_t* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }

STRATA_INLINE Floats widen_bfloats(const uint8_t* from) {
  return Floats(Ints(_mm256_cvtepu16_epi32(load<__m128i>(from))) << 16);
}

STRATA_INLINE Bytes shuffle(Bytes bytes, Bytes picks) {
  return Bytes(_mm256_shuffle_epi8(__m256i(bytes), __m256i(picks)));
}

STRATA_INLINE Bytes look_up(Bytes table, Bytes nibbles) { return shuffle(table, nibbles & 15); }

STRATA_INLINE Ints gather(const uint32_t* table, Ints indices) {
  return Ints(_mm256_i32gather_epi32(reinterpret_cast<const int*>(table), __m256i(indices), 4));
}

template <int Entries>
STRATA_INLINE Planes look_up_iq3(const PackedCodebook& book, Words indices, uint64_t ninth_bits) {
  const Ints ninth = (Ints{} + static_cast<int>(ninth_bits)) >> Ints{0, 4, 8, 12, 16, 20, 24, 28};
  Ints entries[4];
  STRATA_UNROLL
  for (int byte = 0; byte < 4; ++byte) {
    Ints index = Ints(indices) >> 8 * byte & 255;
    if constexpr (Entries > 256) index |= ninth << (8 - byte) & 256;
    entries[byte] = gather(book.entries, index);
  }
  return to_planes(entries[0] | entries[1] << 8, entries[2] | entries[3] << 8);
}

STRATA_INLINE Ints join_shorts(Ints low, Ints high) {
  return Ints(_mm256_blend_epi16(__m256i(low), __m256i(high), 0xAA));
}

STRATA_INLINE Ints multiply_first(Ints a, Ints b) { return Ints(_mm256_mul_epi32(__m256i(a), __m256i(b))); }

STRATA_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

// Pairs of products are summed in 16 bits for as long as they surely fit.
template <int Largest, int Count>
STRATA_INLINE Ints dot(const Bytes* codes, const Bytes* activations) {
  if constexpr (Count > 1 && Count * 2 * Largest * 127 > INT16_MAX) {
    return dot<Largest, Count / 2>(codes, activations) +
           dot<Largest, Count / 2>(codes + Count / 2, activations + Count / 2);
  } else {
    Shorts sums = {};
    STRATA_UNROLL
    for (int p = 0; p < Count; ++p) {
      const auto code = __m256i(codes[p]);
      const auto activation = __m256i(activations[p]);
      // A signed code passes its sign to the activation, which is never -128.
      sums += Shorts(Largest > 127
                         ? _mm256_maddubs_epi16(_mm256_abs_epi8(code), _mm256_sign_epi8(activation, code))
                         : _mm256_maddubs_epi16(code, activation));
    }
    return Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi16(1)));
  }
}

}  // namespace

const Kernels kAvx2Kernels{quantize, multiply, swiglu, gate_by_sigmoid, add_rows, delta_rule, masses};

}  // namespace strata::cpu
