// What the bytes of each block format mean. This is the one definition that the scalar, SIMD, decode
// and prefill kernels are instantiated from.
//
// Every format unpacks, 32 values at a time, to the same thing: small integers and their scales.
// The code works on four bytes at once in a 32-bit word, which is what the GPU's dp4a takes.
#pragma once

#include <array>
#include <numeric>

#include "kernels/formats/codebooks.h"
#include "kernels/formats/format.h"

namespace strata {

// 32 consecutive values of a row. With h = i / 16,
//
//   value[i] = scale * multiplier[h] * code(i)  -  min_scale * min[h]
struct Group {
  uint32_t codes[8] = {};  // 32 signed bytes, the first in the lowest byte of the first word
  float scale = 0;
  int multiplier[2] = {1, 1};
  float min_scale = 0;  // used only where has_min(format)
  int min[2] = {1, 1};

  [[nodiscard]] STRATA_INLINE int code(int i) const {
    return static_cast<int8_t>(codes[i / 4] >> (i % 4 * 8));
  }

  [[nodiscard]] STRATA_INLINE float value(int i) const {
    const int half = i / 16;
    return scale * static_cast<float>(multiplier[half]) * static_cast<float>(code(i)) -
           min_scale * static_cast<float>(min[half]);
  }
};

namespace blocks {

constexpr uint32_t kEachByte = 0x01010101;

#ifdef __CUDA_ARCH__
// Each of the lowest four nibbles of `picks` takes one of eight bytes, or with bit 3 set fills in its sign.
STRATA_INLINE uint32_t permute(uint32_t low, uint32_t high, uint32_t picks) {
  uint32_t word;
  asm("prmt.b32 %0, %1, %2, %3;" : "=r"(word) : "r"(low), "r"(high), "r"(picks));
  return word;
}

// A permute's first operand must be a register, and the compiler would fill one anew for each use of a
// constant. It cannot see that threadIdx.y is always 0.
STRATA_INLINE uint32_t in_register(uint32_t constant) { return constant + threadIdx.y; }
#endif

// One block's bytes. Rows start on 16-byte boundaries or follow each other, so a block is aligned
// as well as its size is, and the GPU must not load more than that at once.
template <Format F>
struct Bytes {
  const uint8_t* data;

  [[nodiscard]] STRATA_INLINE uint32_t u8(int at) const { return data[at]; }

  [[nodiscard]] STRATA_INLINE uint32_t u16(int at) const { return load<uint16_t>(at); }
  [[nodiscard]] STRATA_INLINE uint32_t u32(int at) const { return load<uint32_t>(at); }
  [[nodiscard]] STRATA_INLINE float f16(int at) const { return half_to_float(load<uint16_t>(at)); }

  // A run of words, at a multiple of `kStep`. Decoding on the GPU is bound by the number of its loads.
  template <int kCount, int kStep>
  [[nodiscard]] STRATA_INLINE std::array<uint32_t, kCount> words(int at) const {
    std::array<uint32_t, kCount> run;
#ifdef __CUDA_ARCH__
    constexpr int kAlignment = std::gcd(block_size(F).bytes, kStep);
    if constexpr (kAlignment >= 8) {
      using Piece = std::conditional_t<kAlignment == 8, uint2, uint4>;
      STRATA_UNROLL
      for (int i = 0; i < sizeof run / sizeof(Piece); ++i) {
        const Piece piece = reinterpret_cast<const Piece*>(data + at)[i];
        memcpy(&run[i * sizeof piece / 4], &piece, sizeof piece);
      }
    } else if constexpr (kAlignment == 2) {
      const int skew = reinterpret_cast<uintptr_t>(data + at) & 2;
      const auto* aligned = reinterpret_cast<const uint32_t*>(data + at - skew);
      STRATA_UNROLL
      for (int w = 0; w < kCount; ++w)
        run[w] = __funnelshift_r(aligned[w], w + 1 < kCount || skew != 0 ? aligned[w + 1] : 0, 8 * skew);
    } else
#endif
    {
      STRATA_UNROLL
      for (int w = 0; w < kCount; ++w) run[w] = u32(at + 4 * w);
    }
    return run;
  }

 private:
  template <class T>
  [[nodiscard]] STRATA_INLINE T load(int at) const {
    constexpr int kSize = block_size(F).bytes;
    constexpr int kAlignment = kSize % sizeof(T) == 0 ? sizeof(T) : kSize % 2 == 0 ? 2 : 1;
    T word;
#ifdef __CUDA_ARCH__
    if constexpr (kAlignment == sizeof(T)) {
      word = *reinterpret_cast<const T*>(data + at);
    } else if constexpr (kAlignment == 2) {
      word = __byte_perm(u16(at), u16(at + 2), 0x5410);
    } else {
      memcpy(&word, data + at, sizeof word);
    }
#else
    memcpy(&word, __builtin_assume_aligned(data + at, kAlignment), sizeof word);
#endif
    return word;
  }
};

// A bit field of each of four bytes.
STRATA_INLINE uint32_t fields(uint32_t word, int shift, uint32_t mask) {
  return word >> shift & mask * kEachByte;
}

// Subtracts `bias` from four bytes below 128, with no borrow between them.
STRATA_INLINE uint32_t minus(uint32_t word, uint32_t bias) {
  return (word + (128 - bias) * kEachByte) ^ 128 * kEachByte;
}

// Bits 0 to 3 become the lowest bits of bytes 0 to 3.
STRATA_INLINE uint32_t spread_bits(uint32_t bits) { return (bits & 15) * 0x00204081 & kEachByte; }

// Each two bits of a byte become the lowest bits of bytes 0 to 3.
STRATA_INLINE uint32_t spread_pairs(uint32_t byte) {
  return (byte * 0x1001 & 0x000F000F) * 0x41 & 3 * kEachByte;
}

STRATA_INLINE uint32_t byte_of(uint32_t word, int index) {
#ifdef __CUDA_ARCH__
  return permute(word, 0, 0x4440 + index);
#else
  return word >> 8 * index & 255;
#endif
}

// Byte `index` of `low`, and above it that of `high`, which is below 128.
STRATA_INLINE uint32_t join_bytes(uint32_t low, uint32_t high, int index) {
#ifdef __CUDA_ARCH__
  return permute(low, high, 0xCC40 + 0x11 * index);
#else
  return (low >> 8 * index & 255) | (high >> 8 * index & 255) << 8;
#endif
}

// Negates the bytes, all above zero, whose bit is set among the four of the byte `signs` from bit `first` (0
// or 4) on.
STRATA_INLINE uint32_t with_signs(uint32_t word, uint32_t signs, int first) {
#ifdef __CUDA_ARCH__
  // Unpacking is bound by the GPU's logic unit, so this multiplies where it can. Copies of `signs` that lie
  // nine bits apart put a sign at the top of each byte, and the second product takes 1 from each masked byte.
  const uint32_t mask = permute(signs * (0x80402010 >> first), 0, 0x89AB);
  return (mask * kEachByte + word) ^ mask;
#else
  const uint32_t ones = spread_bits(signs >> first);
  return (word ^ ones * 255) + ones;
#endif
}

// Eight signs are stored as seven: their number of minuses is even.
STRATA_INLINE uint32_t with_parity(uint32_t signs) {
  signs &= 127;
#ifdef __CUDA_ARCH__
  return signs | (__popc(signs) << 7 & 128);
#else
  return signs | __builtin_parity(signs) << 7;
#endif
}

// Sixteen bytes hold values 0 to 15 in their low nibbles and 16 to 31 in their high ones.
STRATA_INLINE void split_nibbles(Group& group, const std::array<uint32_t, 4>& words) {
  STRATA_UNROLL
  for (int w = 0; w < 4; ++w) {
    group.codes[w] = fields(words[w], 0, 15);
    group.codes[w + 4] = fields(words[w], 4, 15);
  }
}

// As split_nibbles, but each nibble picks one of sixteen levels.
template <Format F>
STRATA_INLINE void look_up_nibbles(Group& group, const std::array<uint32_t, 4>& words) {
  constexpr Levels kLevels = F == Format::MXFP4 ? fp4_levels() : iq4_levels();
#ifdef __CUDA_ARCH__
  // A byte permute picks among eight levels. Without their sign bits it gives 0 for a nibble from 8 on, so
  // the picks from both halves can be added. The signs then follow from bit 6 of an FP4 level, or from bit 3
  // of the nibble.
  const auto pick_of_eight = [](uint64_t levels, uint32_t picks) {
    return permute(in_register(levels & 127 * kEachByte), levels >> 32 & 127 * kEachByte, picks);
  };
  STRATA_UNROLL
  for (int w = 0; w < 4; ++w) {
    const auto pick = [&](int shift) {
      return pick_of_eight(kLevels.low, words[w] >> shift) +
             pick_of_eight(kLevels.high, (words[w] ^ 0x88888888) >> shift);
    };
    STRATA_UNROLL
    for (int half = 0; half < 2; ++half) {
      const uint32_t codes = permute(pick(0), pick(16), half == 0 ? 0x6420 : 0x7531);
      const uint32_t signs = F == Format::MXFP4 ? codes << 1 : ~(words[w] << (4 - 4 * half));
      group.codes[w + 4 * half] = codes | (signs & 128 * kEachByte);
    }
  }
#else
  split_nibbles(group, words);
  uint8_t table[16];
  memcpy(table, &kLevels, sizeof table);
  for (uint32_t& word : group.codes) {
    word = table[word & 15] | table[word >> 8 & 15] << 8 | table[word >> 16 & 15] << 16 |
           uint32_t{table[word >> 24]} << 24;
  }
#endif
}

// Each two bits of `word` are a code, plus one. They become values 16 * half onwards.
STRATA_INLINE void split_pairs(Group& group, int half, uint32_t word) {
  STRATA_UNROLL
  for (int w = 0; w < 4; ++w) {
#ifdef __CUDA_ARCH__
    const auto codes = [&](int shift) {
      return permute(in_register(0x020100FF), 0, (word >> shift & 0x33333333) >> w / 2 * 16);
    };
    group.codes[4 * half + w] = permute(codes(0), codes(2), w % 2 == 0 ? 0x5140 : 0x7362);
#else
    group.codes[4 * half + w] = minus(spread_pairs(byte_of(word, w)), 1);
#endif
  }
}

// Values 8 * part onwards are the eight magnitudes of `entry`, with eight sign bits.
STRATA_INLINE void set_eight(Group& group, int part, uint64_t entry, uint32_t signs) {
  group.codes[2 * part] = with_signs(static_cast<uint32_t>(entry), signs, 0);
  group.codes[2 * part + 1] = with_signs(static_cast<uint32_t>(entry >> 32), signs, 4);
}

STRATA_INLINE void set_multiplier(Group& group, int both) {
  group.multiplier[0] = group.multiplier[1] = both;
}

// The formats with one scale for 32 or 64 values.
template <Format F>
STRATA_INLINE Group unpack_plain(const auto& block, int index) {
  Group group;
  if constexpr (F == Format::MXFP4) {
    const uint32_t exponent = block.u8(0);  // 2^(exponent - 128), as the levels are doubled
    group.scale = same_bits<float>(exponent < 2 ? 0x00200000U << exponent : (exponent - 1) << 23);
    look_up_nibbles<F>(group, block.template words<4, 1>(1));
    return group;
  } else {
    group.scale = block.f16(0);
  }
  if constexpr (F == Format::Q8_0) {
    const auto codes = block.template words<8, 2>(2);
    STRATA_UNROLL
    for (int w = 0; w < 8; ++w) group.codes[w] = codes[w];
  } else if constexpr (F == Format::IQ4_NL) {
    look_up_nibbles<F>(group, block.template words<4, 2>(2));
  } else if constexpr (F == Format::Q2_0) {
    STRATA_UNROLL
    for (int half = 0; half < 2; ++half) split_pairs(group, half, block.u32(2 + 8 * index + 4 * half));
  } else {
    constexpr bool kFiveBits = F == Format::Q5_0 || F == Format::Q5_1;
    static_assert(kFiveBits || F == Format::Q4_0 || F == Format::Q4_1 || F == Format::MXFP4,
                  "this format has no unpacking");
    constexpr int kHeader = has_min(F) ? 4 : 2;
    if constexpr (has_min(F)) group.min_scale = -block.f16(2);
    split_nibbles(group, block.template words<4, kHeader>(kHeader + (kFiveBits ? 4 : 0)));
    STRATA_UNROLL
    for (int w = 0; w < 8; ++w) {
      if constexpr (kFiveBits) group.codes[w] |= spread_bits(block.u32(kHeader) >> 4 * w) << 4;
      if constexpr (!has_min(F)) group.codes[w] = minus(group.codes[w], kFiveBits ? 16 : 8);
    }
  }
  return group;
}

// The K formats and IQ4_XS: 256 values, with a small integer multiplier for each 16 or 32.
template <Format F>
STRATA_INLINE Group unpack_k(const auto& block, int index) {
  Group group;
  if constexpr (F == Format::Q2_K) {
    group.scale = block.f16(80);
    group.min_scale = block.f16(82);
    STRATA_UNROLL
    for (int h = 0; h < 2; ++h) {
      group.multiplier[h] = static_cast<int>(block.u8(2 * index + h) & 15);
      group.min[h] = static_cast<int>(block.u8(2 * index + h) >> 4);
    }
    STRATA_UNROLL
    for (int w = 0; w < 8; ++w)
      group.codes[w] = fields(block.u32(16 + index / 4 * 32 + 4 * w), index % 4 * 2, 3);
  } else if constexpr (F == Format::Q3_K) {
    group.scale = block.f16(108);
    STRATA_UNROLL
    for (int h = 0; h < 2; ++h) {
      const int half = 2 * index + h;
      const uint32_t low = block.u8(96 + half % 8) >> (half / 8 * 4) & 15;
      const uint32_t high = block.u8(104 + half % 4) >> (half / 4 * 2) & 3;
      group.multiplier[h] = static_cast<int>(low | high << 4) - 32;
    }
    const auto low = block.template words<8, 32>(32 + index / 4 * 32);
    const auto high = block.template words<8, 32>(0);
    STRATA_UNROLL
    for (int w = 0; w < 8; ++w)
      group.codes[w] = minus(fields(low[w], index % 4 * 2, 3) | fields(high[w], index, 1) << 2, 4);
  } else if constexpr (F == Format::Q4_K || F == Format::Q5_K) {
    const auto header = block.template words<4, 16>(0);
    group.scale = half_to_float(static_cast<uint16_t>(header[0]));
    group.min_scale = half_to_float(static_cast<uint16_t>(header[0] >> 16));
    // Six bits each. Groups 4 to 7 keep their top two bits in the bytes of groups 0 to 3.
    const uint32_t multiplier = header[1] >> index % 4 * 8 & 255;
    const uint32_t min = header[2] >> index % 4 * 8 & 255;
    const uint32_t nibbles = header[3] >> index % 4 * 8 & 255;
    set_multiplier(group,
                   static_cast<int>(index < 4 ? multiplier & 63 : (nibbles & 15) | multiplier >> 6 << 4));
    group.min[0] = group.min[1] = static_cast<int>(index < 4 ? min & 63 : nibbles >> 4 | min >> 6 << 4);
    const auto low = block.template words<8, 16>((F == Format::Q5_K ? 48 : 16) + index / 2 * 32);
    const auto high = block.template words<8, 16>(16);
    STRATA_UNROLL
    for (int w = 0; w < 8; ++w) {
      group.codes[w] = fields(low[w], index % 2 * 4, 15);
      if constexpr (F == Format::Q5_K) group.codes[w] |= fields(high[w], index, 1) << 4;
    }
  } else if constexpr (F == Format::Q6_K) {
    group.scale = block.f16(208);
    const uint32_t multipliers = block.u16(192 + 2 * index);
    group.multiplier[0] = static_cast<int>(multipliers << 24) >> 24;
    group.multiplier[1] = static_cast<int>(multipliers << 16) >> 24;
    const auto low = block.template words<8, 32>(index / 4 * 64 + index % 2 * 32);
    const auto high = block.template words<8, 32>(128 + index / 4 * 32);
    STRATA_UNROLL
    for (int w = 0; w < 8; ++w)
      group.codes[w] =
          minus(fields(low[w], (index & 2) * 2, 15) | fields(high[w], index % 4 * 2, 3) << 4, 32);
  } else {
    static_assert(F == Format::IQ4_XS, "this format has no unpacking");
    group.scale = block.f16(0);
    const uint32_t low = block.u32(4) >> 4 * index & 15;
    const uint32_t high = block.u16(2) >> 2 * index & 3;
    set_multiplier(group, static_cast<int>(low | high << 4) - 32);
    look_up_nibbles<F>(group, block.template words<4, 8>(8 + 16 * index));
  }
  return group;
}

// IQ2: a codebook entry gives eight magnitudes. A stored multiplier m stands for (2m + 1) / 8.
template <Format F>
STRATA_INLINE Group unpack_iq2(const auto& block, int index, const auto& books) {
  Group group;
  group.scale = block.f16(0) * 0.125F;
  if constexpr (F == Format::IQ2_XXS) {
    const uint32_t entries = block.u32(2 + 8 * index);
    const uint32_t signs = block.u32(6 + 8 * index);
    set_multiplier(group, static_cast<int>(signs >> 28) * 2 + 1);
    STRATA_UNROLL
    for (int p = 0; p < 4; ++p)
      set_eight(group, p, books.iq2_xxs[byte_of(entries, p)], with_parity(signs >> 7 * p));
  } else {
    const uint32_t multipliers = block.u8((F == Format::IQ2_XS ? 66 : 74) + index);
    group.multiplier[0] = static_cast<int>(multipliers & 15) * 2 + 1;
    group.multiplier[1] = static_cast<int>(multipliers >> 4) * 2 + 1;
    STRATA_UNROLL
    for (int p = 0; p < 4; ++p) {
      if constexpr (F == Format::IQ2_XS) {
        const uint32_t word = block.u16(2 + 8 * index + 2 * p);
        set_eight(group, p, books.iq2_xs[word & 511], with_parity(word >> 9));
      } else {
        const uint32_t entry = join_bytes(block.u32(2 + 4 * index), spread_pairs(block.u8(66 + index)), p);
        set_eight(group, p, books.iq2_s[entry], byte_of(block.u32(34 + 4 * index), p));
      }
    }
  }
  return group;
}

// IQ3: a codebook entry gives four magnitudes.
template <Format F>
STRATA_INLINE Group unpack_iq3(const auto& block, int index, const auto& books) {
  constexpr bool kSmallest = F == Format::IQ3_XXS;
  Group group;
  group.scale = block.f16(0) * (kSmallest ? 0.25F : 1.0F);
  const uint32_t signs = block.u32((kSmallest ? 66 : 74) + 4 * index);
  const uint32_t multiplier = kSmallest ? signs >> 28 : block.u8(106 + index / 2) >> (index % 2 * 4) & 15;
  set_multiplier(group, static_cast<int>(multiplier) * 2 + 1);
  const auto entries = block.template words<2, 2>(2 + 8 * index);
  STRATA_UNROLL
  for (int w = 0; w < 8; ++w) {
    if constexpr (kSmallest) {
      group.codes[w] = with_signs(books.iq3_xxs[byte_of(entries[w / 4], w % 4)],
                                  with_parity(signs >> (w / 2 * 7)), w % 2 * 4);
    } else {
      const uint32_t entry =
          join_bytes(entries[w / 4], spread_bits(block.u8(66 + index) >> w / 4 * 4), w % 4);
      group.codes[w] = with_signs(books.iq3_s[entry], byte_of(signs, w / 2), w % 2 * 4);
    }
  }
  return group;
}

// IQ1: a codebook entry gives eight of -1, 0 and 1, and all eight move up or down by 1/8.
// The codes count in eighths.
template <Format F>
STRATA_INLINE Group unpack_iq1(const auto& block, int index, const auto& books) {
  Group group;
  const auto set_part = [&](int part, uint32_t entry, bool down) {
    const uint64_t levels = books.iq1[entry] * 8;
    group.codes[2 * part] = minus(static_cast<uint32_t>(levels), down ? 9 : 7);
    group.codes[2 * part + 1] = minus(static_cast<uint32_t>(levels >> 32), down ? 9 : 7);
  };
  if constexpr (F == Format::IQ1_S) {
    const uint32_t high = block.u16(34 + 2 * index);
    group.scale = block.f16(0) * 0.125F;
    set_multiplier(group, static_cast<int>(high >> 12 & 7) * 2 + 1);
    STRATA_UNROLL
    for (int p = 0; p < 4; ++p)
      set_part(p, block.u8(2 + 4 * index + p) | (high >> 3 * p & 7) << 8, high >> 15 != 0);
  } else {
    // The scale is scattered over the top nibbles of the four words that hold the multipliers.
    const uint32_t scale =
        block.u16(48) >> 12 | block.u16(50) >> 12 << 4 | block.u16(52) >> 12 << 8 | block.u16(54) >> 12 << 12;
    group.scale = half_to_float(static_cast<uint16_t>(scale)) * 0.125F;
    const uint32_t multipliers = block.u16(48 + index / 2 * 2) >> (index % 2 * 6);
    group.multiplier[0] = static_cast<int>(multipliers & 7) * 2 + 1;
    group.multiplier[1] = static_cast<int>(multipliers >> 3 & 7) * 2 + 1;
    STRATA_UNROLL
    for (int p = 0; p < 4; ++p) {
      const uint32_t high = block.u16(32 + 2 * index) >> 4 * p;
      set_part(p, block.u8(4 * index + p) | (high & 7) << 8, (high & 8) != 0);
    }
  }
  return group;
}

}  // namespace blocks

// Values 32 * index onwards of a block in the format F. `block` has the members of blocks::Bytes, and `books`
// those of Codebooks, of which only F's own is read.
template <Format F>
STRATA_INLINE Group unpack_block(const auto& block, int index, const auto& books) {
  constexpr unsigned kGroups = block_size(F).values / kGroupValues;
  if constexpr (codebook_of(F).bytes == 0 && kGroups < 8) {
    return blocks::unpack_plain<F>(block, index);
  } else if constexpr (codebook_of(F).bytes == 0) {
    return blocks::unpack_k<F>(block, index);
  } else if constexpr (F == Format::IQ2_XXS || F == Format::IQ2_XS || F == Format::IQ2_S) {
    return blocks::unpack_iq2<F>(block, index, books);
  } else if constexpr (F == Format::IQ3_XXS || F == Format::IQ3_S) {
    return blocks::unpack_iq3<F>(block, index, books);
  } else {
    static_assert(F == Format::IQ1_S || F == Format::IQ1_M, "this format has no unpacking");
    return blocks::unpack_iq1<F>(block, index, books);
  }
}

// Values 32 * group onwards of a row.
template <Format F>
STRATA_INLINE Group unpack(const uint8_t* row, unsigned group, const auto& books) {
  constexpr unsigned kGroups = block_size(F).values / kGroupValues;
  constexpr unsigned kBytes = block_size(F).bytes;
  return unpack_block<F>(blocks::Bytes<F>{row + static_cast<size_t>(group / kGroups * kBytes)},
                         static_cast<int>(group % kGroups), books);
}

// Value `index` of some bytes in the floating-point format F.
template <Format F>
STRATA_INLINE float float_in(const auto& values, int index) {
  if constexpr (F == Format::F32) {
    return same_bits<float>(values.u32(4 * index));
  } else if constexpr (F == Format::F16) {
    return values.f16(2 * index);
  } else {
    return bfloat_to_float(static_cast<uint16_t>(values.u16(2 * index)));
  }
}

template <Format F>
STRATA_INLINE float float_at(const uint8_t* row, int index) {
  return float_in<F>(blocks::Bytes<F>{row}, index);
}

}  // namespace strata
