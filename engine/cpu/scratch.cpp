#include "engine/cpu/scratch.h"

#include <algorithm>

#include "engine/cpu/sequence.h"

namespace strata::cpu {

Scratch::Scratch(const Model& model, const StepLimits& limits, Arena& arena) {
  const Shape& shape = model.shape();
  const size_t rows = limits.rows;
  const auto vectors = [&](int width) { return Vectors(arena, rows, width); };
  const int wide = shape.residual_width();

  residual = vectors(wide);
  input = vectors(shape.width);
  result = vectors(shape.width);
  stream_weights = vectors(shape.streams);

  const int widest_input = std::max(
      {wide, shape.stream_rank, shape.ngrams.width(), shape.deltanet.value_width(), shape.attention.width()});
  quantized = {arena, rows, stripes_for(widest_input)};
  products = {arena, kMostProjections, limits.rows};

  if (shape.stream_rank > 0) streams = {vectors(wide), vectors(shape.stream_rank), vectors(wide)};
  if (shape.ngrams.length > 0) {
    ngrams = {{arena, 1, static_cast<int>(NgramTable(model).token_bytes())},
              vectors(shape.ngrams.width()),
              vectors(wide),
              vectors(wide)};
  }

  const DeltaNetShape& net = shape.deltanet;
  deltanet = {vectors(net.qkv_width()), vectors(net.value_width()), vectors(net.value_heads),
              vectors(net.value_heads), vectors(net.value_width())};
  attention = {vectors(shape.attention.query_width()), vectors(shape.attention.kv_width()),
               vectors(shape.attention.kv_width()), vectors(shape.attention.width()),
               Vectors(arena, limits.threads, Sequence::kPageTokens * shape.attention.head_size)};

  int most_blocks = 0;
  int most_chosen = 0;
  for (const LayerShape& layer : shape.layers) {
    if (layer.block_tokens == 0) continue;
    most_blocks = std::max(most_blocks, limits.context / layer.block_tokens);
    most_chosen = std::max(most_chosen, shape.indexer.budget_tokens / layer.block_tokens);
  }
  const size_t threads = limits.threads;
  indexer = {vectors(shape.indexer.heads * shape.indexer.head_size),
             vectors(shape.indexer.head_size),
             {arena, rows, most_chosen},
             {arena, threads, most_blocks}};

  const MixtureShape& experts = shape.mixture;
  mixture = {vectors(experts.experts),          vectors(1),
             {arena, threads, experts.experts}, {arena, rows, experts.used},
             {arena, rows, experts.used},       {arena, rows * (experts.used + 1), shape.width}};

  logits = {arena, kMaxWindow, shape.vocabulary};
}

}  // namespace strata::cpu
