#include "engine/backend/cuda/sequence_state.h"

#include <algorithm>
#include <type_traits>

namespace strata::cuda {

Convolution ngram_convolution(const model::Shape& shape, const float* weights) {
  return {Convolution::Kind::add_silu, shape.residual_width(), shape.ngrams.conv_taps, shape.ngrams.length,
          weights};
}

Convolution block_key_mean(const model::Shape& shape, const model::LayerShape& layer) {
  return {Convolution::Kind::mean, shape.indexer.head_size, layer.block_tokens};
}

Convolution state_delay(const model::Shape& shape) {
  return {Convolution::Kind::delay, shape.residual_width(), 2};
}

SequenceState::SequenceState(Arena& fixed, Arena& growing, const model::Shape& shape, StateSize size)
    : recurrent_layers(
          static_cast<int>(std::ranges::count(shape.layers, true, &model::LayerShape::recurrent))) {
  const size_t count = size.sequences;
  // An entry of `values` for every so many tokens. An array of a page or more starts on a page.
  const auto take_growing = [&]<class T>(std::type_identity<T>, size_t values, int tokens_per_entry,
                                         int tokens) {
    constexpr uint64_t kPageBytes = backend::StatePages::kPageBytes;
    backend::GrowingArray array{0, values * sizeof(T), ceil_div(tokens, tokens_per_entry), tokens_per_entry};
    if (array.part_bytes() >= kPageBytes)
      growing.take<uint8_t>(round_up(growing.used_bytes(), kPageBytes) - growing.used_bytes());
    array.offset = growing.used_bytes();
    if (values > 0) growing_arrays.push_back(array);
    return growing.take<T>(count * array.entries * values);
  };
  constexpr std::type_identity<Half> kHalves;
  const auto cache = [&](size_t values, int tokens) -> HeadStore {
    if (size.kv == backend::KvFormat::f16) return {take_growing(kHalves, values, 1, tokens)};
    return {take_growing(std::type_identity<int8_t>{}, values, 1, tokens),
            take_growing(kHalves, values / kGroupValues, 1, tokens)};
  };
  const auto history = [&](const Convolution& convolution) {
    return fixed.take<float>(count * convolution.history_floats());
  };
  const size_t states = DeltaNetState::state_floats(shape.deltanet);
  const size_t drafts = static_cast<size_t>(kMaxWindow) * shape.deltanet.value_heads;
  all_deltanets = {.states = take_growing(std::type_identity<float>{}, recurrent_layers * states,
                                          size.context, size.context),
                   .drafts = fixed.take<DeltaUpdate>(recurrent_layers * drafts),
                   .sequence_stride = recurrent_layers * states};

  DeltaNetState next = all_deltanets;
  for (const model::LayerShape& layer : shape.all_layers()) {
    LayerState& state = layers.emplace_back();
    if (layer.ngrams) state.ngram_history = history(ngram_convolution(shape));
    if (layer.recurrent) {
      state.deltanet = {history(deltanet_convolution(shape.deltanet)), next.states, next.drafts,
                        all_deltanets.sequence_stride};
      if (next.states != nullptr) next = {nullptr, next.states + states, next.drafts + drafts};
    } else {
      const AttentionShape& attention = shape.attention_of(layer);
      state.capacity = layer.sliding ? std::min(size.context, attention.window + kSlidingRows) : size.context;
      state.keys = cache(attention.kv_width(), state.capacity);
      state.values = cache(attention.kv_width(), state.capacity);
    }
    if (layer.block_tokens > 0) {
      state.indexer_history = history(block_key_mean(shape, layer));
      state.block_keys = take_growing(kHalves, shape.indexer.head_size, layer.block_tokens, size.context);
    }
  }
  if (shape.draft) layers.back().state_history = history(state_delay(shape));
}

}  // namespace strata::cuda
