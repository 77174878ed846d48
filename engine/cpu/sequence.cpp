#include "engine/cpu/sequence.h"

namespace strata::cpu {

Sequence::Sequence(const Shape& shape, int context, Arena& state, Arena& cache)
    : kv_heads_(shape.attention.kv_heads) {
  for (const LayerShape& layer : shape.layers) {
    LayerMemory& memory = layers_.emplace_back();
    if (layer.recurrent) {
      const DeltaNetShape& net = shape.deltanet;
      memory.states = Vectors(state, net.value_heads, net.head_size * net.head_size);
      memory.conv_inputs = Vectors(state, conv_span(net.conv_taps, 1), net.qkv_width());
    } else {
      memory.cache_index = cached_layers_++;
    }
    if (layer.block_tokens > 0) {
      memory.block_keys = Vectors(cache, context / layer.block_tokens, shape.indexer.head_size);
      memory.open_block = state.take<float>(shape.indexer.head_size);
    }
    if (layer.ngrams) {
      memory.ngram_inputs =
          Vectors(state, conv_span(shape.ngrams.conv_taps, shape.ngrams.length), shape.residual_width());
    }
  }
  const size_t positions = round_up<size_t>(context, kPageTokens);
  cache_ = Table<uint16_t>(cache, positions * cached_layers_ * kv_heads_ * 2, shape.attention.head_size);
}

}  // namespace strata::cpu
