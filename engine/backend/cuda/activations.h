// The arrays that a pass through the layers works in, for a given number of rows.
#pragma once

#include <span>

#include "engine/backend/cuda/runtime.h"
#include "engine/model/shape.h"
#include "kernels/cuda/experts.h"
#include "kernels/cuda/fused_experts.h"

namespace strata::cuda {

// Outputs that a row gets from the experts.
inline int expert_places(const model::Shape& shape) {
  return shape.mixture.used + (shape.mixture.shared_width > 0 ? 1 : 0);
}

inline QuantizedValues take_quantized(Arena& arena, size_t values) {
  return {arena.take<int8_t>(values), arena.take<GroupScale>(values / kGroupValues)};
}

struct Activations {
  enum class Use { window, chunk };

  Activations(Arena& arena, const model::Shape& shape, int context, int rows, Use use);

  float* residual;
  float* input;
  float* stream_gates;  // of the next result, for each stream
  float* results;       // a mixer's one for each row, the experts' `places`, or the draft layer's states
  float* weights;       // of the experts' results

  // The latest Operand's other forms. The codes have room for no more than a window.
  Half* halves;
  QuantizedValues quantized;

  Operand other_input;  // for a router and a shared expert that have norms of their own

  std::span<Half> unpacked;  // room for a mixer's projections; only for a chunk

  // Only one operation runs at a time, so the groups below all lie in the same memory.
  struct {
    float* normed;
    float* low_rank;
    float* gates;
    float* parts;  // a window's scratch
  } streams;

  struct {
    float* tokens;
    float* joined;
  } draft;

  struct {
    float* embedding;
    float* keys;
    float* queries;
    float* values;
  } ngrams;

  struct {
    float* qkv;
    uint8_t* spans;  // a chunk's scratch
    float* gate;
    float* alpha;
    float* beta;
    float* heads;
  } deltanet;

  struct {
    float* query;
    float* key;
    float* value;
    Half* queries;
    float* heads;
    float* splits;  // null for more rows than a window has
    float* indexer_query;
    float* indexer_key;
    float* block_key;
    Half* indexer_queries;
    float* block_scores;  // null like `splits`
    int* blocks;
  } attention;

  struct {
    InnerValues inner;  // as wide as the wider of the routed and shared experts
    Half* halves;       // the activated values of the F16 kernels
    float* scores;
    float* shared_scores;
    GroupPair* pairs;  // those of the fused kernel
  } experts;
};

}  // namespace strata::cuda
