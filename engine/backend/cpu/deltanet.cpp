// The gated DeltaNet.
#include <algorithm>

#include "engine/backend/cpu/pass.h"
#include "engine/backend/cpu/vector_math.h"

namespace strata::cpu {
namespace {

// Written so that neither end overflows.
float softplus(float x) { return std::max(x, 0.0F) + std::log1p(std::exp(-std::abs(x))); }

void scale_to_length(float* vector, float length, int size) {
  scale(vector, length / std::sqrt(dot(vector, vector, size) + 1e-6F), size);
}

}  // namespace

void Pass::deltanet(const model::Layer& layer) {
  const DeltaNet& weights = layer.deltanet;
  const DeltaNetShape& shape = shape_.deltanet;
  const auto& work = scratch_.deltanet;
  const DeltaUpdates& updates = work.updates;
  project(scratch_.input, {{weights.qkv, updates.qkv},
                           {weights.gate, work.gates},
                           {weights.alpha, updates.alpha},
                           {weights.beta, updates.beta}});
  convolve(updates.qkv, {weights.conv, shape.conv_taps, 1, layer.index, &LayerMemory::conv_inputs});

  const float query_length = 1 / std::sqrt(static_cast<float>(shape.head_size));
  each_row([&](int row) {
    for (int head = 0; head < 2 * shape.key_heads; ++head) {
      scale_to_length(updates.qkv[row] + head * shape.head_size, head < shape.key_heads ? query_length : 1,
                      shape.head_size);
    }
    if (!rows_[row].draft) return;
    const DeltaUpdates& journal = sequence_of(row).layer(layer.index).draft_updates;
    for (const auto part : {&DeltaUpdates::qkv, &DeltaUpdates::alpha, &DeltaUpdates::beta}) {
      std::copy_n((updates.*part)[row], (updates.*part).width(),
                  (journal.*part)[rows_[row].position() - first_draft(row)]);
    }
  });
  pool_.run(shape.value_heads, [&](int head, int thread) {
    for (int row = 0; row < row_count(); ++row) run_deltanet_head(layer, row, head, thread);
  });
  add_projection(layer, work.output, weights.output);
}

void Pass::update_head(const model::Layer& layer, const DeltaUpdates& updates, int token, int head,
                       float* state, float* output) {
  const DeltaNet& weights = layer.deltanet;
  const DeltaNetShape& shape = shape_.deltanet;
  const int size = shape.head_size;
  const float* qkv = updates.qkv[token];
  const int key_head = shape.key_head(head);
  kernels_.delta_rule(
      {.query = qkv + key_head * size,
       .key = qkv + (shape.key_heads + key_head) * size,
       .value = qkv + (2 * shape.key_heads + head) * size,
       .decay = std::exp(weights.decay[head] * softplus(updates.alpha[token][head] + weights.dt_bias[head])),
       .rate = exact::sigmoid(updates.beta[token][head]),
       .size = size},
      state, output);
}

// Doing the kept drafts' arithmetic again costs less than saving the states after each draft.
void Pass::replay_deltanet(const model::Layer& layer, const Sequence& sequence, int drafts) {
  const LayerMemory& memory = sequence.layer(layer.index);
  pool_.run(shape_.deltanet.value_heads, [&](int head, int /*thread*/) {
    float* unused = scratch_.deltanet.output[0] + head * shape_.deltanet.head_size;
    for (int draft = 0; draft < drafts; ++draft)
      update_head(layer, memory.draft_updates, draft, head, memory.states[head], unused);
  });
}

void Pass::run_deltanet_head(const model::Layer& layer, int row, int head, int thread) {
  const DeltaNet& weights = layer.deltanet;
  const DeltaNetShape& shape = shape_.deltanet;
  const auto& work = scratch_.deltanet;
  const int size = shape.head_size;

  float* kept = sequence_of(row).layer(layer.index).states[head];
  float* state = rows_[row].draft ? work.draft_state[thread] : kept;
  if (rows_[row].position() == 0) std::fill_n(state, size * size, 0.0F);
  if (rows_[row].position() == first_draft(row)) std::copy_n(kept, size * size, state);
  float* output = work.output[row] + head * size;
  update_head(layer, work.updates, row, head, state, output);

  rms_norm(output, output, weights.norm, shape_.epsilon, size);
  float* gates = work.gates[row] + head * size;
  if (shape.sigmoid_gate) {
    kernels_.gate_by_sigmoid(output, gates, size);
  } else {
    kernels_.activate(Activation::swiglu, gates, output, size);
    std::copy_n(gates, size, output);
  }
}

}  // namespace strata::cpu
