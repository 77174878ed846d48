#include "engine/backend/cpu/scratch.h"

#include <algorithm>
#include <functional>

namespace strata::cpu {

Scratch::Scratch(const model::Model& model, const PassLimits& limits, Arena& arena) {
  const model::Shape& shape = model.shape();
  const size_t rows = limits.rows;
  const auto vectors = [&](int width) { return Vectors(arena, rows, width); };
  const int wide = shape.residual_width();

  residual = vectors(wide);
  input = vectors(shape.width);
  result = vectors(shape.width);
  stream_weights = vectors(shape.streams);

  const int pairs = shape.draft ? limits.rows * shape.streams : 0;
  if (shape.draft) draft = {vectors(wide), Vectors(arena, pairs, 2 * shape.width)};

  const auto larger = [&](auto size) {
    return std::max(std::invoke(size, shape.attention), std::invoke(size, shape.sliding_attention));
  };
  const int widest_input = std::max({wide, shape.stream_rank, shape.ngrams.width(),
                                     shape.deltanet.value_width(), larger(&AttentionShape::width)});
  const size_t stripes =
      std::max(rows * stripes_for(widest_input), static_cast<size_t>(pairs) * stripes_for(2 * shape.width));
  quantized = {arena, stripes, 1};
  products = {arena, kMostProjections, std::max(limits.rows, pairs)};

  if (shape.stream_rank > 0) streams = {vectors(wide), vectors(shape.stream_rank), vectors(wide)};
  if (shape.ngrams.length > 0) {
    ngrams = {{arena, rows, static_cast<int>(model::NgramTable(model).token_bytes())},
              vectors(shape.ngrams.width()),
              vectors(wide),
              vectors(wide)};
  }

  const DeltaNetShape& net = shape.deltanet;
  deltanet = {DeltaUpdates(arena, rows, net), vectors(net.value_width()), vectors(net.value_width()),
              Vectors(arena, limits.threads, net.head_size * net.head_size)};
  attention = {vectors(larger(&AttentionShape::query_width)), vectors(larger(&AttentionShape::kv_width)),
               vectors(larger(&AttentionShape::kv_width)), vectors(larger(&AttentionShape::width)),
               Vectors(arena, limits.threads, Sequence::kPageTokens * larger(&AttentionShape::head_size))};

  int most_blocks = 0;
  int most_chosen = 0;
  for (const model::LayerShape& layer : shape.all_layers()) {
    if (layer.block_tokens == 0) continue;
    most_blocks = std::max(most_blocks, limits.context / layer.block_tokens);
    most_chosen = std::max(most_chosen, shape.indexer.budget_tokens / layer.block_tokens);
  }
  const size_t threads = limits.threads;
  indexer = {vectors(shape.indexer.heads * shape.indexer.head_size),
             vectors(shape.indexer.head_size),
             {arena, rows, most_chosen},
             {arena, threads, most_blocks}};

  const model::MixtureShape& experts = shape.mixture;
  mixture = {vectors(experts.experts),          vectors(1),
             {arena, threads, experts.experts}, {arena, rows, experts.used},
             {arena, rows, experts.used},       {arena, rows * (experts.used + 1), shape.width}};
  if (shape.family->feed_forward.shared_expert == model::SharedExpert::normed_apart)
    mixture.other_input = vectors(shape.width);

  logits = {arena, kMaxWindow, shape.vocabulary};
}

}  // namespace strata::cpu
