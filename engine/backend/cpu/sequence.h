// All that the model remembers of one conversation. Nothing needs clearing: position 0 reads none of it.
#pragma once

#include <span>
#include <vector>

#include "engine/backend/cpu/recent.h"
#include "engine/backend/options.h"
#include "engine/model/shape.h"

namespace strata::cpu {

// What some tokens do to a DeltaNet layer's states.
struct DeltaUpdates {
  DeltaUpdates() = default;
  DeltaUpdates(Arena& arena, size_t count, const DeltaNetShape& shape)
      : qkv(arena, count, shape.qkv_width()),
        alpha(arena, count, shape.value_heads),
        beta(arena, count, shape.value_heads) {}

  Vectors qkv;
  Vectors alpha;
  Vectors beta;
};

// Where an attention layer's keys and values lie: in pages, each of which has every head's keys and then its
// values.
struct KvPages {
  uint8_t* first = nullptr;
  size_t stride = 0;  // from one page to the next
  int count = 0;      // A sliding layer has too few for the context, and goes round them.
  size_t entry_bytes = 0;
};

// The parts that a layer does not have are empty.
struct LayerMemory {
  Vectors states;              // DeltaNet's, by value head
  DeltaUpdates draft_updates;  // by draft: what changes those if it is kept
  Recent conv_inputs;          // DeltaNet's
  Recent ngram_inputs;         // the n-grams' convolution's
  Vectors block_keys;          // the indexer's, by complete block
  int block_tokens = 0;
  Recent open_block;  // the sum of the raw keys since the last of those
  KvPages pages;
};

// Where the blocks of a back end's memory begin, or how large they must be.
struct SequenceArenas {
  Arena state;    // overwritten by every token
  Arena journal;  // what drafts would write there
  Arena windows;  // the sliding layers' keys and values
  Arena cache;    // grows with the conversation
};

class Sequence {
 public:
  // The keys and values lie in pages of this many positions. The pages of all the layers that do not slide
  // lie together, so the memory that is touched grows with the conversation, even in huge pages.
  static constexpr int kPageTokens = 64;

  Sequence(const model::Shape& shape, int context, backend::KvFormat kv, SequenceArenas& arenas);

  [[nodiscard]] const LayerMemory& layer(int index) const { return layers_[index]; }
  // The last position's state, for the draft layer.
  [[nodiscard]] const Recent& carried() const { return carried_; }
  // All that came from SequenceArenas::state: floats, and zeros between them.
  [[nodiscard]] std::span<uint8_t> state() const { return state_; }

  // Of a key or a value: F16, or Q8_0 for int8.
  [[nodiscard]] Format kv_format() const { return kv_format_; }
  [[nodiscard]] size_t entry_bytes(int layer) const { return layers_[layer].pages.entry_bytes; }

  // Those of the page's later positions follow.
  [[nodiscard]] uint8_t* key(int layer, int kv_head, int position) const {
    const KvPages& pages = layers_[layer].pages;
    return pages.first + position / kPageTokens % pages.count * pages.stride +
           (kv_head * 2 * kPageTokens + position % kPageTokens) * pages.entry_bytes;
  }

  [[nodiscard]] uint8_t* value(int layer, int kv_head, int position) const {
    return key(layer, kv_head, position) + kPageTokens * entry_bytes(layer);
  }

  // Gives back the RAM of the history at the positions from <= p < to.
  void discard_history(int from, int to) const;

  // The position at which drafts begin, which is the sequence's length.
  [[nodiscard]] int first_draft() const { return *first_draft_; }
  void set_first_draft(int position) const { *first_draft_ = position; }
  // All but DeltaNet's states, which take arithmetic.
  void keep_drafts(int count) const;

 private:
  std::vector<LayerMemory> layers_;
  Recent carried_;
  int* first_draft_;
  Format kv_format_;
  KvPages history_;  // of all the layers that do not slide
  std::span<uint8_t> state_;
};

// How many inputs a convolution spans, the present one included.
constexpr int conv_span(int taps, int dilation) { return (taps - 1) * dilation + 1; }

}  // namespace strata::cpu
