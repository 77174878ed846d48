// The SIMD kernels in 256-bit registers. simd.h says what each function here does.
#define STRATA_REGISTER_BYTES 32
#include "kernels/cpu/simd_kernels.h"

namespace strata::cpu {
namespace {

// Loads two groups' words into both 128-bit lanes, with broadcasts and blends, which need no shuffle port.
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

STRATA_INLINE Words widen_ints(const uint8_t* from) {
  return Words(_mm256_cvtepu32_epi64(load<__m128i>(from)));
}

STRATA_INLINE Floats widen_halves(const uint8_t* from) { return _mm256_cvtph_ps(load<__m128i>(from)); }

STRATA_INLINE Floats widen_bfloats(const uint8_t* from) {
  return Floats(Ints(_mm256_cvtepu16_epi32(load<__m128i>(from))) << 16);
}

STRATA_INLINE Bytes shuffle(Bytes bytes, Bytes picks) {
  return Bytes(_mm256_shuffle_epi8(__m256i(bytes), __m256i(picks)));
}

STRATA_INLINE Bytes look_up(Bytes table, Bytes nibbles) { return shuffle(table, nibbles & 15); }

STRATA_INLINE Ints multiply_first(Ints a, Ints b) { return Ints(_mm256_mul_epi32(__m256i(a), __m256i(b))); }

STRATA_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm256_fmadd_ps(a, b, c); }

// vpmaddubsw's results are accumulated in 16 bits for as many registers as cannot overflow.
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

STRATA_INLINE Ints remove_bias(Ints products, Ints sums, int bias) {
  return products - Ints(_mm256_madd_epi16(__m256i(sums), _mm256_set1_epi32(bias)));
}

template <int Start>
STRATA_INLINE Shorts spread_sevens(Words words) {
  return Shorts(pick_bytes(words, 0x0302'0201'0100'0100 + Start * kEachByte)) *
         Shorts(splat(0x0010'0008'0004'0200));
}

// Each byte has the signs of its four values in its high nibble. Its lowest bit keeps it from ever being 0.
STRATA_INLINE Bytes signs_with_parity(Shorts sevens) {
  sevens &= 0xFE00;
  // The high byte's low nibble has the parity of all seven, and the low byte's is 0.
  const auto signs = Bytes(sevens >> 1 ^ sevens >> 5);
  return signs | shuffle(table_of(0x8000008000808000, 0x0080800080000080), signs) | 1;
}

STRATA_INLINE Bytes load_signs(const uint8_t* from) {
  const Shorts eights = widen_bytes(from);
  return Bytes(eights << 4 | eights << 8) | 1;
}

STRATA_INLINE Bytes apply_signs(Bytes activations, Bytes signs, int part) {
  STRATA_UNROLL
  for (int p = part; p < 3; ++p) signs += signs;
  return Bytes(_mm256_sign_epi8(__m256i(activations), __m256i(signs)));
}

// IQ1's indices are put together in a register. Storing them for scalar loads is 22% slower than these
// gathers on Zen 3.
STRATA_INLINE Shorts look_up_entries(const PackedCodebook& book, Shorts indices) {
  const auto* table = reinterpret_cast<const int*>(book.entries);
  const __m256i even = _mm256_i32gather_epi32(table, __m256i(Ints(indices) & 0xFFFF), 2);
  const __m256i odd = _mm256_i32gather_epi32(table, __m256i(Ints(indices) >> 16), 2);
  return Shorts(_mm256_blend_epi16(_mm256_srli_epi32(even, 16), odd, 0xAA));
}

// Gathers are slow on most CPUs that have only AVX2, so IQ2 and IQ3 do without. Where an index is a plain
// load, scalar code ORs the entries index_of(word, 0 to 3) into each word, Shift bytes apart.
template <int Shift, class IndexOf>
STRATA_INLINE Words look_up_fours(const PackedCodebook& book, const IndexOf& index_of) {
  int64_t words[4] = {};
  STRATA_UNROLL
  for (int w = 0; w < 4; ++w) {
    STRATA_UNROLL
    for (int i = 0; i < 4; ++i) {
      const uint64_t* entry = &book.spaced[1] + index_of(w, i);
      words[w] |= load<int64_t>(reinterpret_cast<const uint8_t*>(entry) - i * Shift);
    }
    asm("" : "+r"(words[w]));  // This keeps the compiler from vectorising the ORs.
  }
  return Words(_mm256_setr_epi64x(words[0], words[1], words[2], words[3]));
}

// Where an index's high bits are stored apart, its low byte loads all the entries that share it, and vector
// code selects among them. This fills a register with the first Size bytes of book.by_low_byte[index_of(i)]
// for each i.
template <int Size, int First = 0, int Count = kRegisterBytes / Size, class IndexOf>
STRATA_INLINE __m256i look_up_by_low_byte(const PackedCodebook& book, const IndexOf& index_of) {
  if constexpr (Count == 1) {
    const uint64_t* entries = &book.by_low_byte[index_of(First)];
    return Size == 8 ? __m256i(splat(*entries)) : _mm256_set1_epi32(load<int>(entries));
  } else {
    constexpr int kHalf = Count / 2;
    constexpr int kLaterInts = ((1 << kHalf * Size / 4) - 1) << (First + kHalf) * Size / 4;
    const __m256i early = look_up_by_low_byte<Size, First, kHalf>(book, index_of);
    const __m256i late = look_up_by_low_byte<Size, First + kHalf, kHalf>(book, index_of);
    return _mm256_blend_epi32(early, late, kLaterInts);
  }
}

template <int Entries>
STRATA_INLINE Shorts look_up_iq2(const PackedCodebook& book, const uint8_t* indices,
                                 const uint8_t* high_bits) {
  if constexpr (Entries == 256) {
    return Shorts(look_up_fours<2>(book, [&](int group, int i) { return indices[8 * group + i]; }));
  } else if constexpr (Entries == 512) {
    return Shorts(look_up_fours<2>(
        book, [&](int group, int i) { return load<uint16_t>(indices + 8 * group + 2 * i) & 511U; }));
  } else {
    // Twice the high bits, in both bytes of each short.
    const auto own =
        Shorts(own_byte(load<uint32_t>(high_bits), 0)) * Shorts(splat(0x0008'0020'0080'0200)) & 0x600;
    const Bytes picks =
        Bytes(own | own >> 8) | Bytes(per_group({8 * kEachByte, 0, 0}, 0) + 0x0100'0100'0100'0100);
    __m256i chosen[4];
    STRATA_UNROLL
    for (int i = 0; i < 4; ++i) {
      const auto entries =
          Bytes(look_up_by_low_byte<8>(book, [&](int group) { return indices[4 * group + i]; }));
      chosen[i] = __m256i(shuffle(entries, picks));
    }
    return Shorts(_mm256_blend_epi32(_mm256_blend_epi16(chosen[0], chosen[1], 0xAA),
                                     _mm256_blend_epi16(chosen[2], chosen[3], 0xAA), 0xAA));
  }
}

STRATA_INLINE Bytes magnitudes(const PackedCodebook& book, int rank, Bytes nibbles) {
  return shuffle(Bytes(_mm256_broadcastsi128_si256(load<__m128i>(book.magnitudes[rank]))), nibbles);
}

STRATA_INLINE void set_iq2_codes(Groups& groups, const PackedCodebook& book, Shorts entries) {
  STRATA_UNROLL
  for (int p = 0; p < 4; ++p) groups.codes[p] = magnitudes(book, p % 2, Bytes(entries >> p / 2 * 4) & 15);
}

template <int Entries>
STRATA_INLINE void set_iq3_codes(Groups& groups, const PackedCodebook& book, const uint8_t* indices,
                                 const uint8_t* ninth_bits) {
  Words planes[2];  // the entries' first bytes, and their second
  if constexpr (Entries == 256) {
    const auto two_groups = [&](const uint8_t* from) __attribute__((always_inline)) {
      return Floats(
          look_up_fours<1>(book, [&](int word, int i) { return from[word / 2 * 16 + word % 2 * 4 + i]; }));
    };
    const Floats even = two_groups(indices);
    const Floats odd = two_groups(indices + 8);
    planes[0] = Words(_mm256_shuffle_ps(even, odd, 0x88));
    planes[1] = Words(_mm256_shuffle_ps(even, odd, 0xDD));
  } else {
    // Shuffles and unpacking transpose each half of the registers, from 16 entries of four bytes.
    __m256i fours[4];
    STRATA_UNROLL
    for (int k = 0; k < 4; ++k) {
      const auto entries =
          Bytes(look_up_by_low_byte<4>(book, [&](int i) { return indices[i / 4 * 16 + 4 * k + i % 4]; }));
      fours[k] = __m256i(shuffle(entries, table_of(0x0D0905010C080400, 0x0F0B07030E0A0602)));
    }
    const auto own_bit = Bytes(splat(0x8040201008040201));
    const auto ninth = __m256i((own_byte(load<uint32_t>(ninth_bits), 0) & own_bit) == own_bit);
    const __m256i lower[2] = {_mm256_unpacklo_epi32(fours[0], fours[1]),
                              _mm256_unpacklo_epi32(fours[2], fours[3])};
    const __m256i change[2] = {_mm256_unpackhi_epi32(fours[0], fours[1]),
                               _mm256_unpackhi_epi32(fours[2], fours[3])};
    planes[0] = Words(_mm256_unpacklo_epi64(lower[0], lower[1]) ^
                      (_mm256_unpacklo_epi64(change[0], change[1]) & ninth));
    planes[1] = Words(_mm256_unpackhi_epi64(lower[0], lower[1]) ^
                      (_mm256_unpackhi_epi64(change[0], change[1]) & ninth));
  }
  // The top bit of every nibble is 0, so vpshufb needs no mask.
  STRATA_UNROLL
  for (int p = 0; p < 4; ++p) groups.codes[p] = magnitudes(book, 0, Bytes(planes[p / 2] >> p % 2 * 4));
}

}  // namespace

const Kernels kAvx2Kernels{quantize, multiply,   activate, soft_cap,       gate_by_sigmoid,
                           add_rows, delta_rule, masses,   multiply_strip, weigh_strip};

}  // namespace strata::cpu
