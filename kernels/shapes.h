// The dimensions and weights of a layer's parts, as the kernels of both back ends take them.
// docs/forward-pass.md has the formulas. Vectors are always F32, whatever the file stores.
#pragma once

#include <array>

#include "kernels/formats/format.h"
#include "kernels/limits.h"

namespace strata {

struct Rope {
  int size = 0;  // how many of a head's first values are rotated
  double base = 0;
  bool adjacent_pairs = false;  // value 2i is paired with 2i + 1, rather than i with i + size / 2
};

struct AttentionShape {
  int heads = 0;
  int kv_heads = 0;
  int head_size = 0;
  bool gated = false;  // each head's query is followed by as many gate values
  float score_scale = 0;
  Rope rope;
  int window = 0;  // how many of the last positions a query sees, its own included; 0 is all of them

  [[nodiscard]] STRATA_INLINE int width() const { return heads * head_size; }
  [[nodiscard]] STRATA_INLINE int query_width() const { return gated ? 2 * width() : width(); }
  [[nodiscard]] STRATA_INLINE int kv_width() const { return kv_heads * head_size; }
};

// The indexer picks the blocks of positions that a query attends to.
struct IndexerShape {
  int heads = 0;  // 0 in a model without one
  int head_size = 0;
  int budget_tokens = 0;
};

struct DeltaNetShape {
  int key_heads = 0;
  int value_heads = 0;
  int head_size = 0;
  int conv_taps = 0;
  bool sigmoid_gate = false;   // otherwise the output gate is silu
  bool grouped_heads = false;  // neighbouring value heads share a key head, rather than take them in turn

  [[nodiscard]] STRATA_INLINE int key_head(int value_head) const {
    return grouped_heads ? value_head / (value_heads / key_heads) : value_head % key_heads;
  }
  // The i-th of the value heads that use a key head.
  [[nodiscard]] STRATA_INLINE int value_head(int key_head, int i) const {
    return grouped_heads ? key_head * (value_heads / key_heads) + i : key_head + i * key_heads;
  }
  [[nodiscard]] STRATA_INLINE int value_width() const { return value_heads * head_size; }
  [[nodiscard]] STRATA_INLINE int qkv_width() const { return (2 * key_heads + value_heads) * head_size; }
};

// How a feed-forward network joins its gate and up values. exact.h has a function for each.
enum class Activation { swiglu, geglu, clamped_swiglu };

// One feed-forward network: see exact.h.
struct Expert {
  Matrix gate;
  Matrix up;
  Matrix down;
};

// Added to each matrix's product. All null in a model without them.
struct ExpertBiases {
  const float* gate = nullptr;
  const float* up = nullptr;
  const float* down = nullptr;
};

// Where the matrices lie in a routed expert's one contiguous piece of memory, in RAM and in VRAM alike.
struct ExpertLayout {
  Expert shapes;  // without data
  uint32_t up_offset = 0;
  uint32_t down_offset = 0;
  uint32_t bytes = 0;
  uint32_t bias_offset = 0;  // of the three biases, back to back; 0 without them

  [[nodiscard]] STRATA_INLINE Expert at(const uint8_t* start) const {
    Expert expert = shapes;
    expert.gate.data = start;
    expert.up.data = start + up_offset;
    expert.down.data = start + down_offset;
    return expert;
  }

  // Those of gate, up and down, or three zeros.
  [[nodiscard]] std::array<uint32_t, 3> bias_offsets() const {
    if (bias_offset == 0) return {};
    const auto bytes = static_cast<uint32_t>(shapes.gate.rows * sizeof(float));
    return {bias_offset, bias_offset + bytes, bias_offset + 2 * bytes};
  }

  [[nodiscard]] ExpertBiases biases_at(const uint8_t* start) const {
    if (bias_offset == 0) return {};
    const auto at = [&](int i) { return reinterpret_cast<const float*>(start + bias_offsets()[i]); };
    return {at(0), at(1), at(2)};
  }
};

struct Attention {
  Matrix query;
  Matrix key;
  Matrix value;
  Matrix output;
  const float* query_norm = nullptr;  // both null in a model that does not normalise them
  const float* key_norm = nullptr;
  const float* query_bias = nullptr;  // each null in a model without it
  const float* key_bias = nullptr;
  const float* value_bias = nullptr;
  const float* output_bias = nullptr;
  const float* value_norm = nullptr;  // null in a model that does not normalise them
  const float* sinks = nullptr;       // by head: one more score in the softmax, without a value; or null
};

struct Indexer {
  Matrix query;
  Matrix key;
  const float* query_norm = nullptr;
  const float* key_norm = nullptr;
};

struct DeltaNet {
  Matrix qkv;
  Matrix gate;
  Matrix alpha;
  Matrix beta;
  Matrix output;
  const float* conv = nullptr;   // [qkv_width][conv_taps]
  const float* decay = nullptr;  // ssm_a, already negative
  const float* dt_bias = nullptr;
  const float* norm = nullptr;
};

struct HyperConnection {
  const float* norm = nullptr;
  Matrix down;
  Matrix up;
  Matrix inject;  // empty before the output matrix
};

struct NgramMixer {
  Matrix key;
  Matrix value;
  const float* key_norm = nullptr;
  const float* query_norm = nullptr;
  const float* conv_norm = nullptr;
  const float* conv = nullptr;  // [streams * width][conv_taps]
};

}  // namespace strata
