#include "engine/image/resample.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <vector>

#include "engine/base/error.h"

namespace strata::image {
namespace {

// Weights are in fixed point. This leaves 8 bits for the byte, and 2 for the overshoot and the sign.
constexpr int kFractionBits = 22;
constexpr int32_t kHalf = 1 << (kFractionBits - 1);

// The inputs that make one output.
struct Taps {
  int first = 0;
  std::vector<int32_t> weights;
};

// Keys' kernel, with a = -1/2.
double cubic(double distance) {
  const double x = std::abs(distance);
  if (x < 1) return (1.5 * x - 2.5) * x * x + 1;
  return x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

std::vector<Taps> taps_for(int inputs, int outputs) {
  const double step = static_cast<double>(inputs) / outputs;
  const double stretch = std::max(step, 1.0);
  std::vector<Taps> all(outputs);
  std::vector<double> weights;
  for (int output = 0; output < outputs; ++output) {
    const double centre = (output + 0.5) * step;
    const int first = std::max(static_cast<int>(std::floor(centre - 2 * stretch + 0.5)), 0);
    const int end = std::min(static_cast<int>(std::floor(centre + 2 * stretch + 0.5)), inputs);
    weights.clear();
    for (int input = first; input < end; ++input)
      weights.push_back(cubic((input - centre + 0.5) * (1 / stretch)));
    const double total = std::accumulate(weights.begin(), weights.end(), 0.0);
    all[output].first = first;
    for (const double weight : weights)
      all[output].weights.push_back(static_cast<int32_t>(std::lround(weight / total * (1 << kFractionBits))));
  }
  return all;
}

uint8_t to_byte(int32_t sum) {
  return static_cast<uint8_t>(std::clamp((sum + kHalf) >> kFractionBits, 0, 255));
}

Pixels with_width(Pixels from, int width) {
  if (width == from.size().width) return from;
  const std::vector<Taps> columns = taps_for(from.size().width, width);
  Pixels pixels({width, from.size().height});
  for (int y = 0; y < pixels.size().height; ++y) {
    const uint8_t* row = from.row(y);
    uint8_t* to = pixels.row(y);
    for (const Taps& taps : columns) {
      const uint8_t* input = row + kChannels * taps.first;
      int32_t sums[kChannels] = {};
      for (const int32_t weight : taps.weights) {
        for (int32_t& sum : sums) sum += weight * *input++;
      }
      for (const int32_t sum : sums) *to++ = to_byte(sum);
    }
  }
  return pixels;
}

Pixels with_height(Pixels from, int height) {
  if (height == from.size().height) return from;
  Pixels pixels({from.size().width, height});
  std::vector<int32_t> sums(pixels.row_bytes());
  uint8_t* to = pixels.row(0);
  for (const Taps& taps : taps_for(from.size().height, height)) {
    std::ranges::fill(sums, 0);
    const uint8_t* input = from.row(taps.first);
    for (const int32_t weight : taps.weights) {
      for (int32_t& sum : sums) sum += weight * *input++;
    }
    to = std::ranges::transform(sums, to, to_byte).out;
  }
  return pixels;
}

}  // namespace

Size fitted_size(Size size, const SizeLimits& limits) {
  const auto [shorter, longer] = std::minmax(size.width, size.height);
  if (longer > int64_t{shorter} * kMostAspectRatio) {
    throw Error("it has {}x{} pixels, and one side may be at most {} times the other; crop it", size.width,
                size.height, kMostAspectRatio);
  }
  const double side = limits.token_side;
  const auto in_tokens = [&](const auto& count) {
    return Size{static_cast<int>(count(size.width) * side), static_cast<int>(count(size.height) * side)};
  };
  const Size nearest = in_tokens([&](int length) { return std::nearbyint(length / side); });
  const auto area = static_cast<double>(size.area());
  if (nearest.area() > limits.most_pixels) {
    const double excess = std::sqrt(area / static_cast<double>(limits.most_pixels));
    return in_tokens([&](int length) { return std::max(1.0, std::floor(length / excess / side)); });
  }
  if (nearest.area() >= limits.least_pixels) return nearest;
  const double growth = std::sqrt(static_cast<double>(limits.least_pixels) / area);
  return in_tokens([&](int length) { return std::ceil(length * growth / side); });
}

// The order shows, since the first pass is rounded to bytes. This is Pillow 13's.
Pixels resample(Pixels pixels, Size size) {
  const Size given = pixels.size();
  if (given.height - size.height > std::max(0, 2 * (given.width - size.width)))
    pixels = with_height(std::move(pixels), size.height);
  pixels = with_width(std::move(pixels), size.width);
  return with_height(std::move(pixels), size.height);
}

}  // namespace strata::image
