// The small steps between the matrix products. They are compiled once, for any x86-64, so their bits do
// not depend on the instruction set that the kernels use.
#pragma once

#include <array>
#include <cassert>
#include <cmath>
#include <cstdint>
#include <span>

#include "kernels/shapes.h"

namespace strata::cpu {

// Lengths are multiples of 8.
float dot(const float* a, const float* b, int length);

// to += factor * from
void add_scaled(float* to, const float* from, float factor, int length);
void scale(float* values, float factor, int length);

// A null `bias` adds nothing.
inline void add_bias(float* to, const float* bias, int length) {
  if (bias != nullptr) add_scaled(to, bias, 1, length);
}

// to = weights * from / sqrt(mean(from^2) + epsilon), for each of `count` vectors with its own weights.
// `to` may be `from`.
void rms_norm(float* to, const float* from, const float* weights, float epsilon, int length, int count = 1);

// Null `weights` leave the values as they are.
inline void norm_in_place(float* values, const float* weights, float epsilon, int length) {
  if (weights != nullptr) rms_norm(values, values, weights, epsilon, length);
}

// Reorders sampling::rank values so that the `count` best come first, and returns those.
std::span<uint64_t> select_best(std::span<uint64_t> ranks, size_t count);

// RoPE at one position.
class Rotation {
 public:
  // `angle_of(pair)` is in radians. In fp32 the angles at position 65,536 would be out by 0.004.
  Rotation(const Rope& rope, const auto& angle_of) : rope_(rope) {
    assert(rope.size <= 2 * kMostPairs);
    for (int pair = 0; pair < rope.size / 2; ++pair) {
      const double angle = angle_of(pair);
      cos_[pair] = static_cast<float>(std::cos(angle));
      sin_[pair] = static_cast<float>(std::sin(angle));
    }
  }

  void apply(float* head) const;

 private:
  static constexpr int kMostPairs = 256;

  Rope rope_;
  std::array<float, kMostPairs> cos_;
  std::array<float, kMostPairs> sin_;
};

}  // namespace strata::cpu
