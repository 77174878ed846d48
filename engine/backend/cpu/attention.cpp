// Attention, and the indexer that chooses which blocks of positions it reads.
#include <algorithm>
#include <limits>

#include "engine/backend/cpu/kv_codec.h"
#include "engine/backend/cpu/pass.h"
#include "engine/backend/cpu/vector_math.h"

namespace strata::cpu {
namespace {

// Query heads that go through their keys and values together.
constexpr int kMostHeadsTogether = 6;
constexpr int kPageTokens = Sequence::kPageTokens;

template <class T>
Matrix as_matrix(const T* data, Format format, int columns, int rows) {
  return {reinterpret_cast<const uint8_t*>(data), format, columns, rows};
}

// `norm` may be null.
void norm_and_rotate(std::span<float> head, const float* norm, float epsilon, const Rotation& rotation) {
  norm_in_place(head.data(), norm, epsilon, static_cast<int>(head.size()));
  rotation.apply(head.data());
}

// A softmax that takes its scores a few at a time.
struct RunningSoftmax {
  float highest = -std::numeric_limits<float>::infinity();
  float total = 0;

  // Turns scores into weights, and rescales `sum`, which holds values under the earlier weights.
  void weigh(std::span<float> scores, std::span<float> sum) {
    if (const float high = std::ranges::max(scores); high > highest) {
      const float shrink = std::exp(highest - high);
      scale(sum.data(), shrink, static_cast<int>(sum.size()));
      total *= shrink;
      highest = high;
    }
    for (float& score : scores) {
      score = std::exp(score - highest);
      total += score;
    }
  }
};

// As many heads as can share their reads while every thread still has work.
int heads_together(const AttentionShape& shape, int rows, int threads) {
  int heads = kMostHeadsTogether;
  while (heads > 1 && (shape.heads / shape.kv_heads % heads != 0 || rows * shape.heads / heads < threads))
    --heads;
  return heads;
}

}  // namespace

void Pass::attention(const model::Layer& layer) {
  const Attention& weights = layer.attention;
  const auto& work = scratch_.attention;
  project(scratch_.input, {{weights.query, work.queries},
                           {weights.key, work.keys},
                           {weights.value, work.values},
                           {layer.indexer.query, scratch_.indexer.queries},
                           {layer.indexer.key, scratch_.indexer.keys}});
  const bool sparse = layer.shape.block_tokens > 0;
  for (int row = 0; sparse && row < row_count(); ++row) cache_block_key(layer, row);

  // A sliding layer's ring has room for one page of new rows beside the window.
  const AttentionShape& shape = shape_.attention_of(layer.shape);
  const int together = layer.shape.sliding ? kPageTokens : row_count();
  for (int first = 0; first < row_count(); first += together) {
    const int rows = std::min(together, row_count() - first);
    pool_.run(rows, [&](int index, int thread) {
      cache_keys_and_values(layer, first + index);
      prepare_queries(layer, first + index);
      if (sparse) choose_blocks(layer, first + index, thread);
    });
    const int heads = heads_together(shape, rows, pool_.active_workers() + 1);
    pool_.run(shape.heads / heads * rows, [&](int chunk, int thread) {
      attend(layer, first + chunk % rows, chunk / rows * heads, heads, thread);
    });
  }
  add_projection(layer, work.output, weights.output, weights.output_bias);
}

Rotation Pass::rotation_at(const model::Layer& layer, int row, int position) const {
  const std::vector<double>& frequencies =
      layer.shape.sliding ? loaded_.sliding_rope_frequencies : loaded_.rope_frequencies;
  const RotaryPosition rotary = rows_[row].rotary_at(position);
  return {shape_.attention_of(layer.shape).rope,
          [&](int pair) { return loaded_.rotary_sections.position_of(pair, rotary) * frequencies[pair]; }};
}

void Pass::cache_keys(const model::Layer& layer) {
  project(scratch_.input, {{layer.attention.key, scratch_.attention.keys},
                           {layer.attention.value, scratch_.attention.values},
                           {layer.indexer.key, scratch_.indexer.keys}});
  for (int row = 0; layer.shape.block_tokens > 0 && row < row_count(); ++row) {
    if (attention_position(row) >= 0) cache_block_key(layer, row);
  }
  each_row([&](int row) {
    if (attention_position(row) >= 0) cache_keys_and_values(layer, row);
  });
}

// They are scaled so that their products with keys are the scores.
void Pass::prepare_queries(const model::Layer& layer, int row) {
  const AttentionShape& shape = shape_.attention_of(layer.shape);
  const Rotation rotation = rotation_at(layer, row, attention_position(row));
  add_bias(scratch_.attention.queries[row], layer.attention.query_bias, shape.query_width());
  for (int head = 0; head < shape.heads; ++head) {
    const std::span query(scratch_.attention.queries[row] + head * (shape.query_width() / shape.heads),
                          shape.head_size);
    norm_and_rotate(query, layer.attention.query_norm, shape_.epsilon, rotation);
    scale(query.data(), shape.score_scale, shape.head_size);
  }
}

void Pass::cache_keys_and_values(const model::Layer& layer, int row) {
  const AttentionShape& shape = shape_.attention_of(layer.shape);
  const auto& work = scratch_.attention;
  const int size = shape.head_size;
  const int position = attention_position(row);
  const Rotation rotation = rotation_at(layer, row, position);
  const Sequence& sequence = sequence_of(row);
  add_bias(work.keys[row], layer.attention.key_bias, shape.kv_width());
  add_bias(work.values[row], layer.attention.value_bias, shape.kv_width());
  for (int head = 0; head < shape.kv_heads; ++head) {
    const std::span key(work.keys[row] + head * size, size);
    const std::span value(work.values[row] + head * size, size);
    norm_and_rotate(key, layer.attention.key_norm, shape_.epsilon, rotation);
    norm_in_place(value.data(), layer.attention.value_norm, shape_.epsilon, size);
    encode_entry(sequence.kv_format(), key, sequence.key(layer.index, head, position));
    encode_entry(sequence.kv_format(), value, sequence.value(layer.index, head, position));
  }
}

void Pass::attend(const model::Layer& layer, int row, int first_head, int heads, int thread) {
  const AttentionShape& shape = shape_.attention_of(layer.shape);
  const Sequence& sequence = sequence_of(row);
  const int size = shape.head_size;
  const int kv_head = first_head / (shape.heads / shape.kv_heads);

  float scores[kMostHeadsTogether][kPageTokens];
  MatvecOperand queries[kMostHeadsTogether];
  RunningSoftmax softmax[kMostHeadsTogether];
  float* output = scratch_.attention.output[row] + first_head * size;
  std::fill_n(output, heads * size, 0.0F);
  for (int h = 0; h < heads; ++h) {
    queries[h] = {
        .values = scratch_.attention.queries[row] + (first_head + h) * (shape.query_width() / shape.heads),
        .output = scores[h]};
    if (const float* sinks = layer.attention.sinks) softmax[h] = {sinks[first_head + h], 1};
  }

  const auto as_floats = [&](const uint8_t* entries, int count) {
    if (sequence.kv_format() == Format::F16) return as_matrix(entries, Format::F16, size, count);
    float* page = scratch_.attention.page[thread];
    decode_q8(entries, std::span(page, count * size));
    return as_matrix(page, Format::F32, size, count);
  };
  const auto read = [&](int first, int last) {
    while (first < last) {
      const int count = std::min(last - first, kPageTokens - first % kPageTokens);
      kernels_.multiply(as_floats(sequence.key(layer.index, kv_head, first), count), 0, count, queries,
                        heads);
      const Matrix values = as_floats(sequence.value(layer.index, kv_head, first), count);
      for (int h = 0; h < heads; ++h) {
        softmax[h].weigh(std::span(scores[h], count), std::span(output + h * size, size));
        kernels_.add_rows(values, scores[h], output + h * size);
      }
      first += count;
    }
  };

  const int length = attention_position(row) + 1;
  const int block = layer.shape.block_tokens;
  if (block > 0 && length / block > shape_.indexer.budget_tokens / block) {
    for (const int chosen : std::span(scratch_.indexer.chosen[row], shape_.indexer.budget_tokens / block)) {
      read(chosen * block, (chosen + 1) * block);
    }
    read(length / block * block, length);
  } else {
    read(shape.window > 0 ? std::max(length - shape.window, 0) : 0, length);
  }

  for (int h = 0; h < heads; ++h) {
    scale(output + h * size, 1 / softmax[h].total, size);
    if (shape.gated) kernels_.gate_by_sigmoid(output + h * size, queries[h].values + size, size);
  }
}

void Pass::cache_block_key(const model::Layer& layer, int row) {
  const LayerMemory& memory = sequence_of(row).layer(layer.index);
  const int size = shape_.indexer.head_size;
  const int block = layer.shape.block_tokens;
  const int position = attention_position(row);
  float* sum = recent(memory.open_block, row, rows_[row].position());
  if (position % block == 0) {
    std::fill_n(sum, size, 0.0F);
  } else if (const float* before = recent(memory.open_block, row, rows_[row].position() - 1); before != sum) {
    std::copy_n(before, size, sum);
  }
  add_scaled(sum, scratch_.indexer.keys[row], 1 / static_cast<float>(block), size);
  if (position % block != block - 1) return;

  float* key = memory.block_keys[position / block];
  rms_norm(key, sum, layer.indexer.key_norm, shape_.epsilon, size);
  rotation_at(layer, row, position / block * block).apply(key);
}

// Does nothing while the budget covers every block.
void Pass::choose_blocks(const model::Layer& layer, int row, int thread) {
  const IndexerShape& shape = shape_.indexer;
  const int position = attention_position(row);
  const int blocks = (position + 1) / layer.shape.block_tokens;
  const int wanted = shape.budget_tokens / layer.shape.block_tokens;
  if (blocks <= wanted) return;

  float* queries = scratch_.indexer.queries[row];
  const Rotation rotation = rotation_at(layer, row, position);
  for (int head = 0; head < shape.heads; ++head) {
    norm_and_rotate(std::span(queries + head * shape.head_size, shape.head_size), layer.indexer.query_norm,
                    shape_.epsilon, rotation);
  }

  // Only the order of the scores matters, so their common factor is left out.
  constexpr int kTileBlocks = 64;
  const Vectors& keys = sequence_of(row).layer(layer.index).block_keys;
  const std::span ranks(scratch_.indexer.ranks[thread], blocks);
  for (int first = 0; first < blocks; first += kTileBlocks) {
    const Matrix tile =
        as_matrix(keys[first], Format::F32, shape.head_size, std::min(kTileBlocks, blocks - first));
    float scores[kTileBlocks] = {};
    for (int head = 0; head < shape.heads; ++head) {
      float matches[kTileBlocks];
      const MatvecOperand product{.values = queries + head * shape.head_size, .output = matches};
      kernels_.multiply(tile, 0, tile.rows, &product, 1);
      for (int b = 0; b < tile.rows; ++b) scores[b] += std::max(matches[b], 0.0F);
    }
    for (int b = 0; b < tile.rows; ++b) ranks[first + b] = sampling::rank(scores[b], first + b);
  }

  int* chosen = scratch_.indexer.chosen[row];
  std::ranges::transform(select_best(ranks, wanted), chosen,
                         [](uint64_t rank) { return sampling::index_of(rank); });
  std::sort(chosen, chosen + wanted);
}

}  // namespace strata::cpu
