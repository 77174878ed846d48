// The kernels of kernels.h for registers of any width. scalar.cpp is their plain twin.
#pragma once

#include "kernels/cpu/loops.h"
#include "kernels/cpu/simd_blocks.h"

namespace strata::cpu {
namespace {

inline constexpr int kLineBytes = 64;
inline constexpr int kStripeRegisters = exact::kLanes / kRegisterGroups;
inline constexpr int kGroupRegisters = kGroupValues / kRegisterFloats;

// Prefetches a stream of weights into L2, which can have more misses outstanding than L1. The hardware
// prefetcher starts late and stops at every 4 KiB boundary.
class Prefetcher {
 public:
  STRATA_INLINE Prefetcher(const uint8_t* start, const uint8_t* end) : end_(end) {
    for (int at = 0; at < kAheadBytes && at < end - start; at += kLineBytes)
      __builtin_prefetch(start + at, 0, 2);
  }

  // The next `Bytes` bytes from `at` are being used.
  template <int Bytes>
  STRATA_INLINE void advance(const uint8_t* at) const {
    if (end_ - at <= kAheadBytes) return;  // The rows past `end_` belong to another thread.
    STRATA_UNROLL
    for (int line = 0; line < Bytes; line += kLineBytes) __builtin_prefetch(at + kAheadBytes + line, 0, 2);
  }

 private:
  static constexpr int kAheadBytes = 3072;  // a core's 10 GB/s for the 300 ns that busy RAM takes
  const uint8_t* end_;
};

// A register's 256-bit pieces, counted through an array of registers.
STRATA_INLINE __m256 piece(const Floats* registers, int index) {
  const Floats whole = registers[index * 8 / kRegisterFloats];
  if (index * 8 % kRegisterFloats == 0) return __builtin_shufflevector(whole, whole, 0, 1, 2, 3, 4, 5, 6, 7);
  return __builtin_shufflevector(whole, whole, 8, 9, 10, 11, 12, 13, 14, 15);
}

// exact::fold_lanes, where each lane is the first float of a word.
STRATA_INLINE float fold_words(const Floats* lanes) {
  const __m256 four = piece(lanes, 0) + piece(lanes, 1);
  const __m128 two = _mm256_castps256_ps128(four) + _mm256_extractf128_ps(four, 1);
  return two[0] + two[2];
}

// exact::fold_four and exact::fold_lanes for 32 sums.
STRATA_INLINE float fold_sums(const Floats* sums) {
  // The lanes 0, 2, 4, 6, 1, 3, 5, 7.
  const __m256 lanes = _mm256_hadd_ps(_mm256_hadd_ps(piece(sums, 0), piece(sums, 1)),
                                      _mm256_hadd_ps(piece(sums, 2), piece(sums, 3)));
  const __m256 four = lanes + _mm256_permute_ps(lanes, 0x4E);
  const __m256 two = four + _mm256_permute_ps(four, 0xB1);
  return two[0] + two[4];
}

// The sum of each word's integers, in its first.
STRATA_INLINE Ints add_pairs(Ints pairs) { return pairs + Ints(Words(pairs) >> 32); }

// Adds the two halves of each group, times their multipliers.
template <Multipliers Kind>
STRATA_INLINE Floats apply_multipliers(Ints halves, Ints multiplier) {
  if constexpr (Kind == Multipliers::per_half) halves *= multiplier;
  Ints total = add_pairs(halves);
  if constexpr (Kind == Multipliers::per_group) total = multiply_first(total, multiplier);
  return __builtin_convertvector(total, Floats);
}

// exact::add_group for a register of groups.
template <Format F>
STRATA_INLINE Floats add_groups(Floats lanes, const Groups& weights, const Stripe& stripe, int first) {
  constexpr Coding kCoding = coding_of(F);
  constexpr Multipliers kMultipliers = multipliers_of(F);
  Bytes activations[4];
  STRATA_UNROLL
  for (int p = 0; p < 4; ++p) {
    activations[p] = load<Bytes>(&(kCoding.interleaved ? stripe.interleaved : stripe.consecutive)[p][first]);
    if constexpr (kCoding.has_signs) activations[p] = apply_signs(activations[p], weights.signs, p);
  }
  // The two integers in a word add up to its group's dot product. With per-half multipliers they are those of
  // the two halves.
  Ints products;
  if constexpr (kMultipliers == Multipliers::per_half && !kCoding.interleaved) {
    const auto early = Words(dot<kCoding.largest, 2>(weights.codes, activations));
    const auto late = Words(dot<kCoding.largest, 2>(weights.codes + 2, activations + 2));
    products = Ints((early & 0xFFFFFFFF) | late << 32) + Ints(early >> 32 | (late & 0xFFFFFFFF00000000));
  } else {
    products = dot<kCoding.largest, 4>(weights.codes, activations);
  }
  const auto sums = load<Ints>(&stripe.sums[first]);
  const auto scale = load<Floats>(&stripe.scales[first]);
  if constexpr (kCoding.bias != 0) products = remove_bias(products, sums, kCoding.bias);
  lanes = multiply_add(weights.scale * scale, apply_multipliers<kMultipliers>(products, weights.multiplier),
                       lanes);
  if constexpr (has_min(F)) {
    lanes =
        multiply_add(-(weights.min_scale * scale), apply_multipliers<kMultipliers>(sums, weights.min), lanes);
  }
  return lanes;
}

// Unpacks each stripe of weights once for up to Most vectors.
template <Format F, int Most>
void multiply_blocks(const Matrix& matrix, int first_row, int last_row, const MatvecOperand* products,
                     int given) {
  constexpr int kStripeBytes = bytes_of(F, kStripeValues);
  const int count = Most == 1 ? 1 : given;
  const int whole_stripes = matrix.columns / kStripeValues;
  const int last_groups = matrix.columns % kStripeValues / kGroupValues;
  const size_t last_bytes = bytes_of(F, matrix.columns % kStripeValues);
  const uint8_t* const end = matrix.row(matrix.rows);
  const PackedCodebooks& books = packed_codebooks();
  const uint8_t* at = matrix.row(first_row);
  const Prefetcher prefetcher(at, matrix.row(last_row));

  for (int row = first_row; row < last_row; ++row) {
    Floats lanes[Most][kStripeRegisters];
    for (int v = 0; v < count; ++v) {
      for (Floats& part : lanes[v]) part = Floats{};
    }
    const auto add_stripe = [&](const uint8_t* bytes, int stripe, int groups) __attribute__((always_inline)) {
      prefetcher.advance<kStripeBytes>(at);
      STRATA_UNROLL
      for (int part = 0; part < kStripeRegisters; ++part) {
        const int first = part * kRegisterGroups;
        if (first >= groups) break;
        const Groups weights = unpack_groups<F>(bytes, first, books);
        const Ints in_row = Ints(per_group({1}, first)) < groups;
        for (int v = 0; v < count; ++v) {
          const Floats sum = add_groups<F>(lanes[v][part], weights, products[v].stripes[stripe], first);
          lanes[v][part] = in_row ? sum : lanes[v][part];
        }
      }
    };
    for (int stripe = 0; stripe < whole_stripes; ++stripe, at += kStripeBytes)
      add_stripe(at, stripe, exact::kLanes);
    if (block_size(F).values < kStripeValues && last_groups > 0) {
      // A partial stripe is unpacked together with the bytes that follow it, whose groups are masked out. At
      // the matrix's end those bytes may be unreadable, so the stripe is copied to a padded buffer.
      uint8_t padded[kStripeBytes];
      const uint8_t* bytes = at;
      if (end - at < kStripeBytes) {
        memset(padded, 0, sizeof padded);
        bytes = static_cast<const uint8_t*>(memcpy(padded, at, last_bytes));
      }
      add_stripe(bytes, whole_stripes, last_groups);
      at += last_bytes;
    }
    for (int v = 0; v < count; ++v) products[v].output[row] = fold_words(lanes[v]);
  }
}

template <Format F>
STRATA_INLINE Floats load_floats(const uint8_t* row, int index) {
  if constexpr (F == Format::F32) {
    return load<Floats>(row + 4 * index);
  } else if constexpr (F == Format::F16) {
    return widen_halves(row + 2 * index);
  } else {
    return widen_bfloats(row + 2 * index);
  }
}

template <Format F, int Count>
void multiply_floats(const Matrix& matrix, int first_row, int last_row, const MatvecOperand* products) {
  const Prefetcher prefetcher(matrix.row(first_row), matrix.row(last_row));
  const int columns = matrix.columns;
  for (int row = first_row; row < last_row; ++row) {
    const uint8_t* weights = matrix.data + row * bytes_of(F, columns);
    Floats sums[Count][kGroupRegisters] = {};
    for (int at = 0; at < columns; at += kGroupValues) {
      prefetcher.advance<bytes_of(F, kGroupValues)>(weights + bytes_of(F, at));
      STRATA_UNROLL
      for (int part = 0; part < kGroupRegisters; ++part) {
        const int index = at + part * kRegisterFloats;
        const Floats weight = load_floats<F>(weights, index);
        STRATA_UNROLL
        for (int v = 0; v < Count; ++v) {
          sums[v][part] = multiply_add(weight, load<Floats>(products[v].values + index), sums[v][part]);
        }
      }
    }
    STRATA_UNROLL
    for (int v = 0; v < Count; ++v) products[v].output[row] = fold_sums(sums[v]);
  }
}

template <Format F>
void multiply_format(const Matrix& matrix, int first, int last, const MatvecOperand* products, int count) {
  // The vectors in one pass. With floats, three vectors' sums fill twelve of AVX2's sixteen registers. With
  // block formats, eight vectors' stripes still fit in L1.
  constexpr int kTile = is_float(F) ? 3 : 8;
  // The rows are taken this many bytes at a time, so that later tiles of vectors still find them in L2.
  constexpr size_t kPassBytes = 128 * size_t{1024};
  const int pass_rows = count == 1 ? last - first : static_cast<int>(kPassBytes / matrix.row_bytes()) + 1;
  for (int from = first; from < last; from += pass_rows) {
    const int to = last - from > pass_rows ? from + pass_rows : last;
    for (int v = 0; v < count;) {
      const int tile = count - v >= kTile ? kTile : is_float(F) ? 1 : count - v;
      if constexpr (is_float(F)) {
        (tile == 1 ? multiply_floats<F, 1> : multiply_floats<F, kTile>)(matrix, from, to, products + v);
      } else {
        (tile == 1 ? multiply_blocks<F, 1> : multiply_blocks<F, kTile>)(matrix, from, to, products + v, tile);
      }
      v += tile;
    }
  }
}

STRATA_INLINE void multiply(const Matrix& matrix, int first, int last, const MatvecOperand* products,
                            int count) {
  visit_format(matrix.format,
               [&]<Format F>(FormatTag<F>) { multiply_format<F>(matrix, first, last, products, count); });
}

// Both instruction sets quantise in 256-bit registers, which hold a group's 32 codes.
STRATA_INLINE void quantize_group(const float* values, Stripe& stripe, int lane) {
  __m256i largest = _mm256_setzero_si256();  // As integers, so that a NaN is the greatest.
  STRATA_UNROLL
  for (int p = 0; p < 4; ++p) {
    largest = _mm256_max_epi32(largest, load<__m256i>(values + 8 * p) & _mm256_set1_epi32(0x7FFFFFFF));
  }
  largest = _mm256_max_epi32(largest, _mm256_permute4x64_epi64(largest, 0x4E));
  largest = _mm256_max_epi32(largest, _mm256_shuffle_epi32(largest, 0x4E));
  largest = _mm256_max_epi32(largest, _mm256_shuffle_epi32(largest, 0xB1));
  const exact::Quantizer quantizer(_mm256_castsi256_ps(largest)[0]);

  __m256i codes[4];
  STRATA_UNROLL
  for (int p = 0; p < 4; ++p) codes[p] = _mm256_cvtps_epi32(load<__m256>(values + 8 * p) * quantizer.inverse);
  const __m256i zip = _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7);
  const __m256i consecutive = _mm256_permutevar8x32_epi32(
      _mm256_packs_epi16(_mm256_packs_epi32(codes[0], codes[1]), _mm256_packs_epi32(codes[2], codes[3])),
      zip);
  const __m256i transpose =
      _mm256_setr_epi64x(0x0D0905010C080400, 0x0F0B07030E0A0602, 0x0D0905010C080400, 0x0F0B07030E0A0602);
  const __m256i interleaved = _mm256_permutevar8x32_epi32(_mm256_shuffle_epi8(consecutive, transpose), zip);
  // Sums of eight codes, each raised by 128.
  const __m256i sums = _mm256_sad_epu8(consecutive ^ _mm256_set1_epi8(-128), _mm256_setzero_si256());

  STRATA_UNROLL
  for (int p = 0; p < 4; ++p) {
    const int64_t words[2] = {consecutive[p], interleaved[p]};
    memcpy(stripe.consecutive[p][lane], &words[0], 8);
    memcpy(stripe.interleaved[p][lane], &words[1], 8);
  }
  for (int h = 0; h < 2; ++h)
    stripe.sums[lane][h] = static_cast<int>(sums[2 * h] + sums[2 * h + 1]) - 16 * 128;
  stripe.scales[lane][0] = quantizer.scale;
  stripe.scales[lane][1] = 0;
}

STRATA_INLINE void quantize(const float* values, int length, Stripe* stripes) {
  if (length % kStripeValues != 0) stripes[length / kStripeValues] = Stripe{};
  for (int group = 0; group < length / kGroupValues; ++group) {
    quantize_group(values + group * kGroupValues, stripes[group / exact::kLanes], group % exact::kLanes);
  }
}

template <Format F>
STRATA_INLINE void add_rows_of(const Matrix& rows, const float* weights, float* sum) {
  const int columns = rows.columns;
  for (int at = 0; at < columns; at += kGroupValues) {
    Floats sums[kGroupRegisters];
    STRATA_UNROLL
    for (int part = 0; part < kGroupRegisters; ++part)
      sums[part] = load<Floats>(sum + at + part * kRegisterFloats);
    for (int r = 0; r < rows.rows; ++r) {
      const uint8_t* row = rows.data + r * bytes_of(F, columns);
      STRATA_UNROLL
      for (int part = 0; part < kGroupRegisters; ++part) {
        const Floats values = load_floats<F>(row, at + part * kRegisterFloats);
        sums[part] = multiply_add(weights[r] - Floats{}, values, sums[part]);
      }
    }
    memcpy(sum + at, sums, sizeof sums);
  }
}

STRATA_INLINE void add_rows(const Matrix& rows, const float* weights, float* sum) {
  if (rows.format == Format::F16) {
    add_rows_of<Format::F16>(rows, weights, sum);
  } else {
    add_rows_of<Format::F32>(rows, weights, sum);
  }
}

// Two registers of the lanes, for the rows from `first`.
template <int Rows>
STRATA_INLINE void multiply_strip_part(const StridedMatrix& matrix, int first, const float* strip,
                                       float* sums) {
  const float* column = matrix.data + first * matrix.row_step;
  sums += first * kStripLanes;
  Floats low[Rows];
  Floats high[Rows];
  STRATA_UNROLL
  for (int r = 0; r < Rows; ++r) {
    low[r] = load<Floats>(sums + r * kStripLanes);
    high[r] = load<Floats>(sums + r * kStripLanes + kRegisterFloats);
  }
  for (int c = 0; c < matrix.columns; ++c, column += matrix.column_step, strip += kStripLanes) {
    STRATA_UNROLL
    for (int r = 0; r < Rows; ++r) {
      const Floats factor = column[r * matrix.row_step] - Floats{};
      low[r] = multiply_add(factor, load<Floats>(strip), low[r]);
      high[r] = multiply_add(factor, load<Floats>(strip + kRegisterFloats), high[r]);
    }
  }
  STRATA_UNROLL
  for (int r = 0; r < Rows; ++r) {
    memcpy(sums + r * kStripLanes, &low[r], sizeof(Floats));
    memcpy(sums + r * kStripLanes + kRegisterFloats, &high[r], sizeof(Floats));
  }
}

// Eight sums keep two FMA units with a latency of four busy.
STRATA_INLINE void multiply_strip(const StridedMatrix& matrix, const float* strip, float* sums) {
  constexpr int kRows = 4;
  for (int lane = 0; lane < kStripLanes; lane += 2 * kRegisterFloats) {
    int r = 0;
    for (; r + kRows <= matrix.rows; r += kRows)
      multiply_strip_part<kRows>(matrix, r, strip + lane, sums + lane);
    for (; r < matrix.rows; ++r) multiply_strip_part<1>(matrix, r, strip + lane, sums + lane);
  }
}

}  // namespace
}  // namespace strata::cpu
