// The IQ codebooks as the SIMD kernels look them up. Private to kernels/cpu.
//
// A codebook has at most eight magnitudes, so a value with its sign is a nibble that picks one of
// sixteen levels. Four values in a row make two bytes: the first two lie in plane 0, the others in plane 1.
#pragma once

#include <cstdint>

namespace strata::cpu {

// Added to the levels, since the instructions multiply unsigned bytes by signed ones.
inline constexpr int kLevelBias = 64;

struct alignas(64) PackedCodebook {
  // For gathers: plane 0 in the low half, plane 1 in the high. IQ3 has one byte in each, the others two.
  uint32_t entries[2048];
  uint8_t planes[2][512];  // for byte permutes; IQ3 only
  uint64_t levels[2];      // the magnitudes, then their negatives; in IQ1, shifted up and then down
};

struct PackedCodebooks {
  PackedCodebook iq1;
  PackedCodebook iq2_xxs;
  PackedCodebook iq2_xs;
  PackedCodebook iq2_s;
  PackedCodebook iq3_xxs;
  PackedCodebook iq3_s;
};

const PackedCodebooks& packed_codebooks();

}  // namespace strata::cpu
