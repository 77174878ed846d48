// All that the model remembers of one conversation. Nothing needs clearing: position 0 reads none of it.
#pragma once

#include <span>
#include <vector>

#include "engine/backend/options.h"
#include "engine/cpu/table.h"
#include "engine/model/shape.h"

namespace strata::cpu {

// The parts that a layer does not have are empty.
struct LayerMemory {
  Vectors states;               // DeltaNet's, by value head
  Vectors conv_inputs;          // DeltaNet's last few, by position modulo their number
  Vectors ngram_inputs;         // the same for the n-grams' convolution
  Vectors block_keys;           // the indexer's, by complete block
  float* open_block = nullptr;  // the sum of the raw keys since the last of those
  int cache_index = 0;          // counts the attention layers
};

class Sequence {
 public:
  // The keys and values lie in pages of this many positions. A page holds every layer and head, so the
  // memory that is touched grows with the conversation, even in huge pages.
  static constexpr int kPageTokens = 64;

  // What grows with the conversation comes from `cache`, the rest from `state`.
  Sequence(const Shape& shape, int context, KvFormat kv, Arena& state, Arena& cache);

  [[nodiscard]] const LayerMemory& layer(int index) const { return layers_[index]; }
  // All that came from `state`: floats, and zeros between them.
  [[nodiscard]] std::span<uint8_t> state() const { return state_; }

  // Of a key or a value: F16, or Q8_0 for int8.
  [[nodiscard]] Format kv_format() const { return kv_format_; }
  [[nodiscard]] size_t entry_bytes() const { return cache_.width(); }

  // Those of the page's later positions follow.
  [[nodiscard]] uint8_t* key(int layer, int kv_head, int position) const {
    const size_t page = position / kPageTokens;
    const size_t head = (page * cached_layers_ + layers_[layer].cache_index) * kv_heads_ + kv_head;
    return cache_[head * 2 * kPageTokens + position % kPageTokens];
  }

  [[nodiscard]] uint8_t* value(int layer, int kv_head, int position) const {
    return key(layer, kv_head, position) + kPageTokens * entry_bytes();
  }

 private:
  std::vector<LayerMemory> layers_;
  int cached_layers_ = 0;
  int kv_heads_;
  Format kv_format_;
  Table<uint8_t> cache_;
  std::span<uint8_t> state_;
};

// How many inputs a convolution spans, the present one included.
constexpr int conv_span(int taps, int dilation) { return (taps - 1) * dilation + 1; }

}  // namespace strata::cpu
