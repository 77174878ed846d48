// Seeded test data. The same seed gives the same bytes with any compiler and standard library.
#pragma once

#include <cstdint>
#include <vector>

#include "kernels/formats/format.h"
#include "kernels/sampling.h"

namespace strata::test {

class Random {
 public:
  explicit Random(uint64_t seed) : state_(sampling::scramble(seed)) {}

  uint64_t bits() { return sampling::scramble(state_ += 0x9E3779B97F4A7C15); }
  int below(int limit) { return static_cast<int>(bits() % limit); }
  // Bell-shaped, with mean 0 and deviation 1.
  float normal();

  std::vector<float> floats(size_t count, float deviation = 1, float mean = 0);
  std::vector<Token> tokens(size_t count, int vocabulary);

  // `count` values in any format, of about this deviation. Blocks have random bits but for their scales.
  std::vector<uint8_t> weights(Format format, size_t count, float deviation);

 private:
  uint64_t state_;
};

// `values` as F32, F16 or BF16.
std::vector<uint8_t> encode_floats(Format format, const std::vector<float>& values);

// A random matrix that keeps a vector's size about the same. Moving it keeps `matrix` valid.
struct RandomMatrix {
  RandomMatrix(Random& random, Format format, int columns, int rows);
  RandomMatrix(RandomMatrix&&) = default;

  std::vector<uint8_t> bytes;
  Matrix matrix;
};

}  // namespace strata::test
