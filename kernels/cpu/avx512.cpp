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

STRATA_INLINE Floats widen_halves(const uint8_t* from) { return _mm512_cvtph_ps(load<__m256i>(from)); }

STRATA_INLINE Floats widen_bfloats(const uint8_t* from) {
  return Floats(Ints(_mm512_cvtepu16_epi32(load<__m256i>(from))) << 16);
}

STRATA_INLINE Bytes shuffle(Bytes bytes, Bytes picks) {
  return Bytes(_mm512_shuffle_epi8(__m512i(bytes), __m512i(picks)));
}

// The table repeats, so the high nibbles need no masking.
STRATA_INLINE Bytes look_up(Bytes table, Bytes nibbles) {
  return Bytes(_mm512_permutexvar_epi8(__m512i(nibbles), __m512i(table)));
}

STRATA_INLINE Ints gather(const uint32_t* table, Ints indices) {
  return Ints(_mm512_i32gather_epi32(__m512i(indices), table, 4));
}

// A permute picks among 128 entries, and the index's higher bits pick among permutes.
template <int Entries>
STRATA_INLINE __m512i look_up_plane(const uint8_t* plane, __m512i indices, uint64_t ninth_bits) {
  if constexpr (Entries == 128) {
    return _mm512_permutex2var_epi8(load<__m512i>(plane), indices, load<__m512i>(plane + 64));
  } else {
    return _mm512_mask_blend_epi8(Entries == 256 ? _mm512_movepi8_mask(indices) : ninth_bits,
                                  look_up_plane<Entries / 2>(plane, indices, 0),
                                  look_up_plane<Entries / 2>(plane + Entries / 2, indices, 0));
  }
}

template <int Entries>
STRATA_INLINE Planes look_up_iq3(const PackedCodebook& book, Words indices, uint64_t ninth_bits) {
  return {Bytes(look_up_plane<Entries>(book.planes[0], __m512i(indices), ninth_bits)),
          Bytes(look_up_plane<Entries>(book.planes[1], __m512i(indices), ninth_bits))};
}

STRATA_INLINE Ints join_shorts(Ints low, Ints high) {
  return Ints(_mm512_mask_blend_epi16(0xAAAAAAAA, __m512i(low), __m512i(high)));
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

}  // namespace

const Kernels kAvx512Kernels{quantize, multiply, swiglu, gate_by_sigmoid, add_rows, delta_rule, masses};

}  // namespace strata::cpu
