// All that the GPU remembers of its sequences.
#pragma once

#include "engine/backend/cuda/runtime.h"
#include "engine/backend/options.h"
#include "engine/backend/state_pages.h"
#include "engine/model/shape.h"
#include "kernels/cuda/deltanet.h"

namespace strata::cuda {

// Their shapes alone, without weights, size the histories.
Convolution ngram_convolution(const model::Shape& shape, const float* weights = nullptr);
Convolution block_key_mean(const model::Shape& shape, const model::LayerShape& layer);
// Hands each position's state to the next, for the draft layer.
Convolution state_delay(const model::Shape& shape);

// A sliding layer's ring has room for this many new rows beside the window.
inline constexpr int kSlidingRows = 256;

// Each array covers all the sequences. Those that a layer does not need are null.
struct LayerState {
  float* ngram_history = nullptr;
  DeltaNetState deltanet;
  HeadStore keys;
  HeadStore values;
  int capacity = 0;  // of those two, for each sequence
  float* indexer_history = nullptr;
  Half* block_keys = nullptr;
  float* state_history = nullptr;  // the draft layer's
};

struct StateSize {
  int context;
  int sequences;
  backend::KvFormat kv;
};

struct SequenceState {
  // The KV cache and the DeltaNet states go in `growing`, which is backed only as far as they are used.
  SequenceState(Arena& fixed, Arena& growing, const model::Shape& shape, StateSize size);

  std::vector<backend::GrowingArray> growing_arrays;
  std::vector<LayerState> layers;  // with the draft layer
  int recurrent_layers = 0;
  DeltaNetState all_deltanets;  // their drafts, and each sequence's states, layer after layer
};

}  // namespace strata::cuda
