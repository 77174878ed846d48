#include "engine/backend/cpu/sequence.h"

#include <algorithm>

#include "engine/base/platform/memory.h"

namespace strata::cpu {

Sequence::Sequence(const model::Shape& shape, int context, backend::KvFormat kv, SequenceArenas& arenas)
    : first_draft_(arenas.journal.take<int>(1)),
      kv_format_(kv == backend::KvFormat::int8 ? Format::Q8_0 : Format::F16) {
  auto& [state, journal, windows, cache] = arenas;
  auto* const state_start = state.take<uint8_t>(0);
  const std::vector<model::LayerShape> layers = shape.all_layers();
  const auto take_pages = [&](Arena& arena, const AttentionShape& attention, size_t layer_count,
                              int positions) {
    KvPages pages{.count = ceil_div(positions, kPageTokens),
                  .entry_bytes = bytes_of(kv_format_, attention.head_size)};
    pages.stride = layer_count * attention.kv_heads * 2 * kPageTokens * pages.entry_bytes;
    pages.first = arena.take<uint8_t>(pages.count * pages.stride);
    return pages;
  };
  const size_t with_history =
      std::ranges::count_if(layers, [](const auto& layer) { return !layer.recurrent && !layer.sliding; });
  history_ = take_pages(cache, shape.attention, with_history, context);
  size_t history_offset = 0;
  for (const model::LayerShape& layer : layers) {
    LayerMemory& memory = layers_.emplace_back();
    if (layer.recurrent) {
      const DeltaNetShape& net = shape.deltanet;
      memory.states = Vectors(state, net.value_heads, net.head_size * net.head_size);
      memory.draft_updates = DeltaUpdates(journal, kMostDrafts, net);
      memory.conv_inputs = Recent(state, journal, conv_span(net.conv_taps, 1), net.qkv_width());
    } else if (layer.sliding) {
      const AttentionShape& sliding = shape.sliding_attention;
      memory.pages = take_pages(windows, sliding, 1, std::min(context, sliding.window + kPageTokens));
    } else {
      memory.pages = history_;
      if (history_.first != nullptr) memory.pages.first += history_offset;
      history_offset += history_.stride / with_history;
    }
    if (layer.block_tokens > 0) {
      memory.block_tokens = layer.block_tokens;
      memory.block_keys = Vectors(cache, context / layer.block_tokens, shape.indexer.head_size);
      memory.open_block = Recent(state, journal, 1, shape.indexer.head_size);
    }
    if (layer.ngrams) {
      memory.ngram_inputs = Recent(state, journal, conv_span(shape.ngrams.conv_taps, shape.ngrams.length),
                                   shape.residual_width());
    }
  }
  if (shape.draft) carried_ = Recent(state, journal, 1, shape.residual_width());
  state_ = {state_start, state.take<uint8_t>(0)};
}

void Sequence::discard_history(int from, int to) const {
  const auto page_after = [&](int position) {
    return history_.first + ceil_div(position, kPageTokens) * history_.stride;
  };
  discard_pages(page_after(from), page_after(to));
  for (const LayerMemory& memory : layers_) {
    if (const int block = memory.block_tokens; block > 0)
      discard_pages(memory.block_keys[from / block], memory.block_keys[to / block]);
  }
}

void Sequence::keep_drafts(int count) const {
  for (const LayerMemory& memory : layers_) {
    for (const Recent* recent : {&memory.conv_inputs, &memory.ngram_inputs, &memory.open_block})
      recent->keep_drafts(first_draft(), count);
  }
  carried_.keep_drafts(first_draft(), count);
  set_first_draft(first_draft() + count);
}

}  // namespace strata::cpu
