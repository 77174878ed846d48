#include "tests/support/random.h"

#include <algorithm>
#include <cmath>

#include "kernels/cpu/kernels.h"

namespace strata::test {
namespace {

void put_half(uint8_t* to, float value) {
  const uint16_t half = cpu::float_to_half(value);
  memcpy(to, &half, sizeof half);
}

// A format's min gets the scale that centres the values on 0.
void set_scale(Format format, uint8_t* block, float scale) {
  const auto put_both = [&](int at, float min_ratio) {
    put_half(block + at, scale);
    put_half(block + at + 2, scale * min_ratio);
  };
  switch (format) {
    case Format::Q4_1:
      return put_both(0, -7.5F);
    case Format::Q5_1:
      return put_both(0, -15.5F);
    case Format::Q2_K:
      return put_both(80, 1.5F);
    case Format::Q4_K:
      return put_both(0, 7.5F);
    case Format::Q5_K:
      return put_both(0, 15.5F);
    case Format::Q3_K:
      return put_half(block + 108, scale);
    case Format::Q6_K:
      return put_half(block + 208, scale);
    case Format::MXFP4:
      block[0] = static_cast<uint8_t>(128 + std::ilogb(scale * 1.4F));
      return;
    case Format::IQ1_M:
      for (int i = 0; i < 4; ++i) {
        uint8_t& byte = block[49 + 2 * i];
        byte = (byte & 15) | (cpu::float_to_half(scale) >> 4 * i & 15) << 4;
      }
      return;
    default:
      return put_half(block, scale);
  }
}

}  // namespace

float Random::normal() {
  const uint64_t word = bits();
  const auto sum =
      static_cast<int>((word & 0xFFFF) + (word >> 16 & 0xFFFF) + (word >> 32 & 0xFFFF) + (word >> 48));
  return static_cast<float>(sum - 2 * 0xFFFF) * (1.7320508F / 65536);
}

std::vector<float> Random::floats(size_t count, float deviation, float mean) {
  std::vector<float> values(count);
  for (float& value : values) value = mean + deviation * normal();
  return values;
}

std::vector<Token> Random::tokens(size_t count, int vocabulary) {
  std::vector<Token> tokens(count);
  for (Token& token : tokens) token = below(vocabulary);
  return tokens;
}

std::vector<uint8_t> Random::weights(Format format, size_t count, float deviation) {
  if (is_float(format)) return encode_floats(format, floats(count, deviation));

  std::vector<uint8_t> bytes(bytes_of(format, count));
  for (uint8_t& byte : bytes) byte = static_cast<uint8_t>(bits());
  const size_t block_bytes = block_size(format).bytes;

  // The first values show how large a scale of 1 makes them.
  std::vector<float> sample(std::min<size_t>(count, 4096));
  for (size_t at = 0; at < bytes_of(format, sample.size()); at += block_bytes)
    set_scale(format, &bytes[at], 1);
  dequantize(format, bytes.data(), sample);
  double squares = 0;
  for (const double value : sample) squares += value * value;
  const auto scale = static_cast<float>(deviation / std::sqrt(squares / static_cast<double>(sample.size())));

  for (size_t at = 0; at < bytes.size(); at += block_bytes) {
    const float factor = static_cast<float>(64 + below(128)) / 128;
    set_scale(format, &bytes[at], scale * (below(2) == 0 ? factor : -factor));
  }
  return bytes;
}

std::vector<uint8_t> encode_floats(Format format, const std::vector<float>& values) {
  std::vector<uint8_t> bytes(bytes_of(format, values.size()));
  const size_t size = block_size(format).bytes;
  for (size_t i = 0; i < values.size(); ++i) {
    const uint32_t bits = format == Format::F16
                              ? cpu::float_to_half(values[i])
                              : same_bits<uint32_t>(values[i]) >> (format == Format::BF16 ? 16 : 0);
    memcpy(&bytes[i * size], &bits, size);
  }
  return bytes;
}

RandomMatrix::RandomMatrix(Random& random, Format format, int columns, int rows)
    : bytes(random.weights(format, static_cast<size_t>(columns) * rows,
                           1 / std::sqrt(static_cast<float>(columns)))),
      matrix{bytes.data(), format, columns, rows} {}

}  // namespace strata::test
