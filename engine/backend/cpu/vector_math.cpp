#include "engine/backend/cpu/vector_math.h"

#include <algorithm>
#include <functional>

#include "kernels/exact.h"

namespace strata::cpu {

float dot(const float* a, const float* b, int length) {
  float lanes[exact::kLanes] = {};
  for (int at = 0; at < length; at += exact::kLanes) {
    for (int i = 0; i < exact::kLanes; ++i) lanes[i] += a[at + i] * b[at + i];
  }
  return exact::fold_lanes(lanes);
}

void add_scaled(float* to, const float* from, float factor, int length) {
  for (int i = 0; i < length; ++i) to[i] += factor * from[i];
}

void scale(float* values, float factor, int length) {
  for (int i = 0; i < length; ++i) values[i] *= factor;
}

void rms_norm(float* to, const float* from, const float* weights, float epsilon, int length, int count) {
  for (int first = 0; first < count * length; first += length) {
    const float factor =
        1 / std::sqrt(dot(from + first, from + first, length) / static_cast<float>(length) + epsilon);
    for (int i = first; i < first + length; ++i) to[i] = weights[i] * (from[i] * factor);
  }
}

std::span<uint64_t> select_best(std::span<uint64_t> ranks, size_t count) {
  std::nth_element(ranks.data(), ranks.data() + count, ranks.data() + ranks.size(), std::greater{});
  return ranks.first(count);
}

void Rotation::apply(float* head) const {
  const int pairs = rope_.size / 2;
  for (int i = 0; i < pairs; ++i) {
    float& first = head[rope_.adjacent_pairs ? 2 * i : i];
    float& second = head[rope_.adjacent_pairs ? 2 * i + 1 : i + pairs];
    const float rotated = first * cos_[i] - second * sin_[i];
    second = second * cos_[i] + first * sin_[i];
    first = rotated;
  }
}

}  // namespace strata::cpu
