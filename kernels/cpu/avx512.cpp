// The SIMD kernels in 512-bit registers. simd.h says what each function here does.

// GCC 12 warns of the registers that its own intrinsics leave undefined on purpose.
#pragma GCC diagnostic ignored "-Wmaybe-uninitialized"
#pragma GCC diagnostic ignored "-Wuninitialized"

#define STRATA_REGISTER_BYTES 64
#include "kernels/cpu/simd_kernels.h"

namespace strata::cpu {
namespace {

// Brings Size bytes of each group side by side. One permute takes the groups that lie in the first 128
// bytes, and the others come one by one. Nothing past the last group's bytes is read.
template <int Size, uint64_t One, uint64_t Two, uint64_t Four>
struct Collector {
  static constexpr Steps kSteps{One, Two, Four};

  static constexpr int kNear = [] {
    int groups = 0;
    while (groups < 8 && kSteps.of(groups) + Size <= 128) ++groups;
    return groups;
  }();
  static constexpr int kSpan = kSteps.of(kNear - 1) + Size;
  // The second register ends where the span does.
  static constexpr int kOverlap = kSpan > 64 ? 128 - kSpan : 0;
  // Whole words are permuted faster than bytes.
  static constexpr int kUnit = (One | Two | Four | Size) % 8 == 0 ? 8 : 1;

  struct Picks {
    uint8_t bytes[64];
  };

  static constexpr Picks kPicks = [] {
    Picks picks{};
    for (int to = 0; to < kNear * Size; to += kUnit) {
      const int from = kSteps.of(to / Size) + to % Size;
      picks.bytes[to] = (from < 64 ? from : from + kOverlap) / kUnit;
    }
    return picks;
  }();

  static STRATA_INLINE __m512i collect(const uint8_t* base) {
    const auto picks = load<__m512i>(&kPicks);
    __m512i all;
    if constexpr (kSpan <= 64) {
      const __m512i bytes = _mm512_maskz_loadu_epi8(~uint64_t{0} >> (64 - kSpan), base);
      all = kUnit == 8 ? _mm512_permutexvar_epi64(picks, bytes) : _mm512_permutexvar_epi8(picks, bytes);
    } else {
      const auto low = load<__m512i>(base);
      const auto high = load<__m512i>(base + kSpan - 64);
      all = kUnit == 8 ? _mm512_permutex2var_epi64(low, picks, high)
                       : _mm512_permutex2var_epi8(low, picks, high);
    }
    STRATA_UNROLL
    for (int g = kNear; g < 8; ++g) {
      all = Size == 8 ? _mm512_mask_set1_epi64(all, 1 << g, load<int64_t>(base + kSteps.of(g)))
                      : _mm512_mask_set1_epi32(all, 1 << g, load<int32_t>(base + kSteps.of(g)));
    }
    return all;
  }
};

template <uint64_t One, uint64_t Two, uint64_t Four>
STRATA_INLINE Words load_words(const uint8_t* base, int /*first*/) {
  if constexpr (One == 8 && Two == 16 && Four == 32) return load<Words>(base);
  return Words(Collector<8, One, Two, Four>::collect(base));
}

template <uint64_t One, uint64_t Two, uint64_t Four>
STRATA_INLINE Floats load_half_pairs(const uint8_t* base, int /*first*/) {
  return _mm512_cvtph_ps(_mm512_castsi512_si256(Collector<4, One, Two, Four>::collect(base)));
}

STRATA_INLINE Shorts widen_bytes(const uint8_t* from) {
  return Shorts(_mm512_cvtepu8_epi16(load<__m256i>(from)));
}

STRATA_INLINE Ints widen_signed_bytes(const uint8_t* from) {
  return Ints(_mm512_cvtepi8_epi32(load<__m128i>(from)));
}

STRATA_INLINE Words widen_ints(const uint8_t* from) {
  return Words(_mm512_cvtepu32_epi64(load<__m256i>(from)));
}

STRATA_INLINE Floats widen_halves(const uint8_t* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }

STRATA_INLINE Floats widen_bfloats(const uint8_t* from) {
  return Floats(Ints(_mm512_cvtepu16_epi32(load<__m256i>(from))) << 16);
}

STRATA_INLINE Bytes shuffle(Bytes bytes, Bytes picks) {
  return Bytes(_mm512_shuffle_epi8(__m512i(bytes), __m512i(picks)));
}

// Six bits pick. A table_of repeats, so the high nibbles need no masking.
STRATA_INLINE Bytes look_up(Bytes table, Bytes nibbles) {
  return Bytes(_mm512_permutexvar_epi8(__m512i(nibbles), __m512i(table)));
}

STRATA_INLINE Ints multiply_first(Ints a, Ints b) { return Ints(_mm512_mul_epi32(__m512i(a), __m512i(b))); }

STRATA_INLINE Floats multiply_add(Floats a, Floats b, Floats c) { return _mm512_fmadd_ps(a, b, c); }

template <int Largest, int Count>
STRATA_INLINE Ints dot(const Bytes* codes, const Bytes* activations) {
  __m512i sums = _mm512_setzero_si512();
  STRATA_UNROLL
  for (int p = 0; p < Count; ++p)
    sums = _mm512_dpbusd_epi32(sums, __m512i(codes[p]), __m512i(activations[p]));
  return Ints(sums);
}

STRATA_INLINE Ints remove_bias(Ints products, Ints sums, int bias) {
  return Ints(_mm512_dpwssd_epi32(__m512i(products), __m512i(sums), _mm512_set1_epi32(-bias & 0xFFFF)));
}

// Each byte of `starts` says at which bit of its word the result's byte begins.
STRATA_INLINE Bytes pick_bits(Bytes words, Words starts) {
  return Bytes(_mm512_multishift_epi64_epi8(__m512i(starts), __m512i(words)));
}

template <int Start>
STRATA_INLINE Shorts spread_sevens(Words words) {
  // Each short's high byte starts one bit below its field, modulo 64.
  return Shorts(pick_bits(Bytes(words), splat(0x1400'0D00'0600'3F00 + 8 * Start * kEachByte)));
}

// Each short has its eight signs in its high byte.
STRATA_INLINE Bytes signs_with_parity(Shorts sevens) {
  // GFNI multiplies each byte by a bit matrix. This one shifts the seven signs down by one bit and puts their
  // parity in bit 7.
  return Bytes(_mm512_gf2p8affine_epi64_epi8(__m512i(sevens), __m512i(splat(0x02040810204080FE)), 0));
}

STRATA_INLINE Bytes load_signs(const uint8_t* from) {
  const Words picks = per_group({4 * kEachByte}, 0) + 0x0303'0202'0101'0000;
  return Bytes(_mm512_permutexvar_epi8(__m512i(picks), _mm512_castsi256_si512(load<__m256i>(from))));
}

STRATA_INLINE Bytes apply_signs(Bytes activations, Bytes /*signs*/, int /*part*/) { return activations; }

// vpermb selects among 64 entries, and the index's higher bits blend the results of several.
template <int Entries>
STRATA_INLINE __m512i look_up_plane(const uint8_t* plane, __m512i indices, uint64_t ninth_bits = 0) {
  if constexpr (Entries == 128) {
    return _mm512_mask_permutexvar_epi8(_mm512_permutexvar_epi8(indices, load<__m512i>(plane)),
                                        _mm512_movepi8_mask(__m512i(Bytes(indices) + Bytes(indices))),
                                        indices, load<__m512i>(plane + 64));
  } else {
    return _mm512_mask_blend_epi8(Entries == 256 ? _mm512_movepi8_mask(indices) : ninth_bits,
                                  look_up_plane<Entries / 2>(plane, indices),
                                  look_up_plane<Entries / 2>(plane + Entries / 2, indices));
  }
}

STRATA_INLINE Shorts look_up_entries(const PackedCodebook& book, Shorts indices) {
  // The asm hides the mask's value. Given a mask known to be full, the compiler does not zero the gather's
  // destination, and that false dependency makes each stripe wait for the one before.
  __mmask16 all = 0xFFFF;
  asm("" : "+r"(all));
  const auto gather = [&](Ints at, const uint16_t* table) __attribute__((always_inline)) {
    return _mm512_mask_i32gather_epi32(__m512i{}, all, __m512i(at), table, 2);
  };
  const __m512i even = gather(Ints(indices) & 0xFFFF, book.entries + 1);
  const __m512i odd = gather(Ints(indices) >> 16, book.entries);
  return Shorts(_mm512_mask_blend_epi16(0xAAAAAAAA, even, odd));
}

// Permutes beat gathers only for the smallest codebook.
template <int Entries>
STRATA_INLINE Shorts look_up_iq2(const PackedCodebook& book, const uint8_t* indices,
                                 const uint8_t* high_bits) {
  if constexpr (Entries == 256) {
    const auto twice = __m512i(pick_bytes(load<Words>(indices), 0x0303'0202'0101'0000));
    return Shorts(_mm512_mask_blend_epi8(0xAAAAAAAAAAAAAAAA, look_up_plane<256>(book.planes[0], twice),
                                         look_up_plane<256>(book.planes[1], twice)));
  } else if constexpr (Entries == 512) {
    return look_up_entries(book, load<Shorts>(indices) & 511);
  } else {
    const Words starts = per_group({8 * kEachByte}, 0) + 0x0600'0400'0200'0000;
    const auto high = Shorts(pick_bits(Bytes(splat(load<uint64_t>(high_bits))), starts));
    return look_up_entries(book, widen_bytes(indices) | (high & 0x300));
  }
}

// Puts the signs of codes[2 * pair] and the next into bits At and At + 1 of each byte.
template <int At>
STRATA_INLINE Bytes add_signs(Bytes ranks, Bytes signs, int pair) {
  const Bytes placed = pick_bits(signs, splat(0x3C38'2C28'1C18'0C08 + (2 * pair - At) * kEachByte));
  constexpr int kSecondWhereThirdElseFirst = 0xD8;
  return Bytes(_mm512_ternarylogic_epi32(__m512i(ranks), __m512i(placed), _mm512_set1_epi8(3 << At),
                                         kSecondWhereThirdElseFirst));
}

STRATA_INLINE void set_iq2_codes(Groups& groups, const PackedCodebook& book, Shorts entries) {
  STRATA_UNROLL
  for (int p = 0; p < 4; ++p) {
    const Bytes bits = add_signs<4>(Bytes(entries >> p / 2 * 4), groups.signs, p / 2);
    groups.codes[p] = look_up(load<Bytes>(book.codes[p % 2]), bits);
  }
}

template <int Entries>
STRATA_INLINE void set_iq3_codes(Groups& groups, const PackedCodebook& book, const uint8_t* indices,
                                 const uint8_t* ninth_bits) {
  const uint64_t ninth = Entries == 512 ? load<uint64_t>(ninth_bits) : 0;
  STRATA_UNROLL
  for (int pair = 0; pair < 2; ++pair) {
    const auto ranks = Bytes(look_up_plane<Entries>(book.planes[pair], load<__m512i>(indices), ninth));
    const Bytes bits = add_signs<3>(ranks, groups.signs, pair);
    groups.codes[2 * pair] = look_up(load<Bytes>(book.codes[0]), bits);
    groups.codes[2 * pair + 1] = look_up(load<Bytes>(book.codes[1]), Bytes(Shorts(bits) >> 2));
  }
}

}  // namespace

const Kernels kAvx512Kernels{quantize, multiply,   activate, soft_cap,       gate_by_sigmoid,
                             add_rows, delta_rule, masses,   multiply_strip, weigh_strip};

}  // namespace strata::cpu
