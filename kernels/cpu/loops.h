// The kernels that never add across a register. Each instruction set compiles the same plain loops, and
// however the compiler vectorises them, the bits are the same. Private to kernels/cpu.
#pragma once

#include "kernels/cpu/kernels.h"

namespace strata::cpu {

template <float (*Function)(float, float)>
static void activate_by(float* __restrict gate, const float* __restrict up, int length) {
  for (int i = 0; i < length; ++i) gate[i] = Function(gate[i], up[i]);
}

static void activate(Activation activation, float* gate, const float* up, int length) {
  switch (activation) {
    case Activation::swiglu:
      return activate_by<exact::swiglu>(gate, up, length);
    case Activation::geglu:
      return activate_by<exact::geglu>(gate, up, length);
    case Activation::clamped_swiglu:
      return activate_by<exact::clamped_swiglu>(gate, up, length);
  }
}

static void soft_cap(float* values, float cap, int length) {
  for (int i = 0; i < length; ++i) values[i] = exact::soft_cap(values[i], cap);
}

static void gate_by_sigmoid(float* values, const float* gates, int length) {
#pragma GCC ivdep
  for (int i = 0; i < length; ++i) values[i] *= exact::sigmoid(gates[i]);
}

// The state's columns are independent, so both passes go over 32 of them while those are in the L1 cache.
static void delta_rule(const DeltaStep& step, float* __restrict state, float* __restrict output) {
  const int size = step.size;
  const float decay = step.decay;
  for (int first = 0; first < size; first += kGroupValues) {
    float predicted[kGroupValues] = {};
    for (int k = 0; k < size; ++k) {
      const float* row = state + k * size + first;
      const float key = step.key[k];
      for (int i = 0; i < kGroupValues; ++i) predicted[i] = fmaf(key, row[i], predicted[i]);
    }
    float delta[kGroupValues];
    for (int i = 0; i < kGroupValues; ++i)
      delta[i] = step.rate * (step.value[first + i] - decay * predicted[i]);
    float sum[kGroupValues] = {};
    for (int k = 0; k < size; ++k) {
      float* row = state + k * size + first;
      const float key = step.key[k];
      const float query = step.query[k];
      for (int i = 0; i < kGroupValues; ++i) {
        row[i] = fmaf(key, delta[i], decay * row[i]);
        sum[i] = fmaf(query, row[i], sum[i]);
      }
    }
    for (int i = 0; i < kGroupValues; ++i) output[first + i] = sum[i];
  }
}

// As sampling::mass, but in two exact halves of 20 bits, since AVX2 converts only to 32-bit integers.
static void masses(const uint64_t* ranks, int count, float best, float temperature,
                   uint64_t* __restrict masses) {
  for (int i = 0; i < count; ++i) {
    const float scaled = exact::exp((sampling::value_of(ranks[i]) - best) / temperature) * 0x1p20F;
    const auto high = static_cast<int32_t>(scaled);
    const auto low = static_cast<int32_t>((scaled - static_cast<float>(high)) * 0x1p20F);
    masses[i] = static_cast<uint64_t>(high) << 20 | static_cast<uint64_t>(low);
  }
}

static void weigh_strip(float* __restrict scores, int count, StripSoftmax& softmax, float* __restrict sums,
                        int size) {
  StripSoftmax next = softmax;
  for (const float* row = scores; row < scores + count * kStripLanes; row += kStripLanes) {
    for (int i = 0; i < kStripLanes; ++i)
      next.highest[i] = row[i] > next.highest[i] ? row[i] : next.highest[i];
  }
  float shrink[kStripLanes];
  for (int i = 0; i < kStripLanes; ++i) {
    shrink[i] = exact::exp(softmax.highest[i] - next.highest[i]);
    next.total[i] *= shrink[i];
  }
  for (float* row = sums; row < sums + size * kStripLanes; row += kStripLanes) {
    for (int i = 0; i < kStripLanes; ++i) row[i] *= shrink[i];
  }
  // A smaller weight counts for nothing, and its products could be subnormal, which is slow.
  constexpr float kLeastExponent = -40;
  for (float* row = scores; row < scores + count * kStripLanes; row += kStripLanes) {
    for (int i = 0; i < kStripLanes; ++i) {
      const float exponent = row[i] - next.highest[i];
      row[i] = exact::exp(exponent < kLeastExponent ? kLeastExponent : exponent);
      next.total[i] += row[i];
    }
  }
  softmax = next;
}

}  // namespace strata::cpu
