#include "engine/backend/cuda/activations.h"

#include <algorithm>
#include <functional>

#include "kernels/cuda/attention.h"
#include "kernels/cuda/deltanet.h"
#include "kernels/cuda/hyper.h"
#include "kernels/cuda/matmul.h"

namespace strata::cuda {
namespace {

// The larger of a size of the global and the sliding layers.
template <class Size>
size_t most_of_attention(const model::Shape& shape, Size size) {
  return std::max<size_t>(std::invoke(size, shape.attention), std::invoke(size, shape.sliding_attention));
}

// The weights that the larger kind of mixer multiplies its input by.
size_t projection_weights(const model::Shape& shape) {
  const DeltaNetShape& delta = shape.deltanet;
  const size_t heads = most_of_attention(shape, [](const AttentionShape& attention) {
    return attention.query_width() + 2 * attention.kv_width();
  });
  const size_t rows =
      std::max<size_t>(delta.qkv_width() + delta.value_width() + 2 * delta.value_heads,
                       heads + static_cast<size_t>(shape.indexer.heads + 1) * shape.indexer.head_size);
  return rows * shape.width;
}

}  // namespace

Activations::Activations(Arena& arena, const model::Shape& shape, int context, int rows, Use use) {
  const auto floats = [&](size_t width) { return arena.take<float>(rows * width); };
  const auto in_f16 = [&](size_t width) { return arena.take<Half>(rows * width); };
  const size_t places = expert_places(shape);
  const int wide = shape.residual_width();
  residual = floats(wide);
  input = floats(shape.width);
  stream_gates = floats(shape.streams);
  results = floats(std::max<size_t>(places, shape.streams) * shape.width);
  weights = floats(places);
  const size_t heads_width = most_of_attention(shape, &AttentionShape::width);
  const size_t widest =
      std::max({wide, shape.draft ? 2 * shape.width : 0, shape.stream_rank, shape.ngrams.width(),
                static_cast<int>(heads_width), shape.deltanet.value_width()});
  const size_t inner_width = std::max(shape.mixture.width, shape.mixture.shared_width);
  const size_t window = std::min(rows, kMaxWindow);
  halves = in_f16(widest);
  quantized = take_quantized(arena, window * widest);
  if (shape.family->feed_forward.shared_expert == model::SharedExpert::normed_apart) {
    other_input = use == Use::chunk
                      ? Operand{.halves = in_f16(shape.width)}
                      : Operand{floats(shape.width), nullptr, take_quantized(arena, window * shape.width)};
  }
  if (const size_t count =
          std::max(projection_weights(shape), kLeastScratchRows * std::max(widest, inner_width));
      use == Use::chunk)
    unpacked = {arena.take<Half>(count), count};

  const Arena start = arena;
  Arena furthest = arena;
  const auto next_group = [&] {
    if (arena.used_bytes() > furthest.used_bytes()) furthest = arena;
    arena = start;
  };

  streams = {floats(wide), floats(shape.stream_rank), floats(wide),
             arena.take<float>(window * stream_scratch_floats(shape.streams, shape.stream_rank))};
  next_group();

  draft = {floats(shape.width), floats(shape.draft ? 2 * shape.width : 0)};
  next_group();

  ngrams = {floats(shape.ngrams.width()), floats(wide), floats(wide), floats(shape.width)};
  next_group();

  const DeltaNetShape& delta = shape.deltanet;
  deltanet = {floats(delta.qkv_width()),   arena.take<uint8_t>(deltanet_scratch_bytes(delta, rows)),
              floats(delta.value_width()), floats(delta.value_heads),
              floats(delta.value_heads),   floats(delta.value_width())};
  next_group();

  const size_t kv_width = most_of_attention(shape, &AttentionShape::kv_width);
  const size_t split_floats = most_of_attention(
      shape, [&](const AttentionShape& heads) { return attention_scratch_floats(heads, rows); });
  const IndexerShape& indexer = shape.indexer;
  int blocks = 0;
  int chosen_blocks = 0;
  for (const model::LayerShape& layer : shape.all_layers()) {
    if (layer.block_tokens == 0) continue;
    blocks = std::max(blocks, ceil_div(context, layer.block_tokens));
    chosen_blocks = std::max(chosen_blocks, indexer.budget_tokens / layer.block_tokens);
  }
  const int indexer_width = indexer.heads * indexer.head_size;
  attention = {.query = floats(most_of_attention(shape, &AttentionShape::query_width)),
               .key = floats(kv_width),
               .value = floats(kv_width),
               .queries = in_f16(heads_width),
               .heads = floats(heads_width),
               .splits = rows <= kMaxWindow ? arena.take<float>(split_floats) : nullptr,
               .indexer_query = floats(indexer_width),
               .indexer_key = floats(indexer.head_size),
               .block_key = floats(indexer.head_size),
               .indexer_queries = in_f16(indexer_width),
               .block_scores = rows <= kMaxWindow ? floats(blocks) : nullptr,
               .blocks = arena.take<int>(static_cast<size_t>(rows) * chosen_blocks)};
  next_group();

  const size_t inner = places * inner_width;
  experts = {{floats(inner), floats(inner), floats(inner), static_cast<int>(inner_width)},
             in_f16(inner),
             floats(shape.mixture.experts),
             floats(1),
             arena.take<GroupPair>(rows * places * group_pairs(shape.mixture.width))};
  next_group();

  arena = furthest;
}

}  // namespace strata::cuda
