// The gated DeltaNet.
#include <algorithm>

#include "engine/cpu/step.h"
#include "engine/cpu/vector_math.h"

namespace strata::cpu {
namespace {

// Written so that neither end overflows.
float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

void scale_to_length(float* vector, float length, int size) {
  scale(vector, length / std::sqrt(dot(vector, vector, size) + 1e-6F), size);
}

}  // namespace

void Step::deltanet(const Layer& layer) {
  const DeltaNet& weights = layer.deltanet;
  const DeltaNetShape& shape = shape_.deltanet;
  const auto& work = scratch_.deltanet;
  project(scratch_.input, {{weights.qkv, work.qkv},
                           {weights.gate, work.gates},
                           {weights.alpha, work.alpha},
                           {weights.beta, work.beta}});
  convolve(work.qkv, {weights.conv, shape.conv_taps, 1, layer.index, &LayerMemory::conv_inputs});

  const float query_length = 1 / std::sqrt(static_cast<float>(shape.head_size));
  each_row([&](int row) {
    for (int head = 0; head < 2 * shape.key_heads; ++head) {
      scale_to_length(work.qkv[row] + head * shape.head_size, head < shape.key_heads ? query_length : 1,
                      shape.head_size);
    }
  });
  pool_.run(shape.value_heads, [&](int head, int /*thread*/) {
    for (int row = 0; row < row_count(); ++row) run_deltanet_head(layer, row, head);
  });
  add_projection(work.output, weights.output);
}

void Step::run_deltanet_head(const Layer& layer, int row, int head) {
  const DeltaNet& weights = layer.deltanet;
  const DeltaNetShape& shape = shape_.deltanet;
  const auto& work = scratch_.deltanet;
  const int size = shape.head_size;

  float* state = sequence_of(row).layer(layer.index).states[head];
  if (rows_[row].position() == 0) std::fill_n(state, size * size, 0.0F);
  const float* qkv = work.qkv[row];
  const int key_head = head % shape.key_heads;
  float* output = work.output[row] + head * size;
  kernels_.delta_rule(
      {.query = qkv + key_head * size,
       .key = qkv + (shape.key_heads + key_head) * size,
       .value = qkv + (2 * shape.key_heads + head) * size,
       .decay = std::exp(weights.decay[head] * softplus(work.alpha[row][head] + weights.dt_bias[head])),
       .rate = exact::sigmoid(work.beta[row][head]),
       .size = size},
      state, output);

  rms_norm(output, output, weights.norm, shape_.epsilon, size);
  float* gates = work.gates[row] + head * size;
  if (shape.sigmoid_gate) {
    kernels_.gate_by_sigmoid(output, gates, size);
  } else {
    kernels_.swiglu(gates, output, size);
    std::copy_n(gates, size, output);
  }
}

}  // namespace strata::cpu
