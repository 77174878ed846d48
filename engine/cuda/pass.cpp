#include "engine/cuda/pass.h"

#include <utility>

#include "kernels/cuda/deltanet.h"
#include "kernels/cuda/heads.h"

namespace strata::cuda {

void describe_rows(std::span<const Row> rows, RowInfo* info) {
  int earlier = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const Row& row = rows[i];
    earlier = i > 0 && row.sequence == rows[i - 1].sequence && row.position() > 0 ? earlier + 1 : 0;
    info[i] = {row.position(), row.sequence, earlier};
  }
}

void Pass::embed() { dequantize_rows(queue_, tokens_.embeddings(rows_.count), shape_.streams, at_.residual); }

void Pass::add_ngrams(const Layer& layer) {
  const NgramMixer& weights = layer.ngrams;
  const auto& [embedding, keys, queries, values] = at_.ngrams;
  normalize_residual(weights.query_norm, queries);
  dequantize_rows(queue_, tokens_.ngrams(rows_.count), 1, embedding);
  project({{weights.key, keys}, {weights.value, values}}, embedding);
  add_and_normalize(queue_, streams(), keys, {}, weights.key_norm, shape_.epsilon, keys);
  gate_ngrams(queue_, streams(), keys, queries, values, at_.residual);
  add_and_normalize(queue_, streams(), keys, {}, weights.conv_norm, shape_.epsilon, keys);
  convolve(queue_, ngram_convolution(shape_, weights.conv), rows_, keys,
           model_.state(layer.index).ngram_history, at_.residual);
}

void Pass::read_normed(const float* norm) { normalize_residual(norm, at_.input); }

void Pass::read_streams(const HyperConnection& connection) {
  const auto& [normed, low_rank, gates] = at_.streams;
  normalize_residual(connection.norm, normed);
  project({{.matrix = connection.down,
            .output = low_rank,
            .silu_scale = 1.0F / static_cast<float>(shape_.streams)},
           {connection.inject, at_.shares}},
          normed);
  project({{connection.up, gates}}, low_rank);
  mix_streams(queue_, streams(), normed, gates, at_.input);
}

void Pass::deltanet(const Layer& layer) {
  const DeltaNet& weights = layer.deltanet;
  const LayerState& state = model_.state(layer.index);
  const auto& [qkv, convolved, gate, alpha, beta, heads] = at_.deltanet;
  project({{weights.qkv, qkv}, {weights.gate, gate}, {weights.alpha, alpha}, {weights.beta, beta}},
          at_.input);
  convolve(queue_, deltanet_convolution(shape_, weights.conv), rows_, qkv, state.qkv_history, convolved);
  run_deltanet(queue_, shape_.deltanet, weights, shape_.epsilon, rows_, {convolved, gate, alpha, beta},
               state.recurrent, heads);
  project({{weights.output, at_.results}}, heads);
  add_result();
}

void Pass::attention(const Layer& layer) {
  const AttentionShape& shape = shape_.attention;
  const Attention& weights = layer.attention;
  const LayerState& state = model_.state(layer.index);
  const auto& at = at_.attention;
  project({{weights.query, at.query},
           {weights.key, at.key},
           {weights.value, at.value},
           {layer.indexer.query, at.indexer_query},
           {layer.indexer.key, at.indexer_key}},
          at_.input);

  const int size = shape.head_size;
  const int context = model_.context();
  HeadSet sets[kMostHeadSets] = {
      {at.query,
       shape.heads,
       size,
       shape.query_width() / shape.heads,
       weights.query_norm,
       true,
       {at.queries}},
      {at.key, shape.kv_heads, size, size, weights.key_norm, true, state.keys, context},
      {at.value, shape.kv_heads, size, size, nullptr, false, state.values, context}};
  if (const int block = layer.shape.block_tokens; block > 0) {
    const auto [heads, length, budget] = shape_.indexer;
    convolve(queue_, block_key_mean(shape_, layer.shape), rows_, at.indexer_key, state.indexer_history,
             at.block_key);
    sets[3] = {at.indexer_query, heads, length, length, layer.indexer.query_norm, true, {at.indexer_queries}};
    sets[4] = {at.block_key,
               1,
               length,
               length,
               layer.indexer.key_norm,
               true,
               {state.block_keys},
               ceil_div(context, block),
               block};
  }
  prepare_heads(queue_, sets, rows_, shape.rope, model_.rope_turns(), shape_.epsilon);

  attend(
      queue_, shape, rows_,
      {at.queries, shape.gated ? at.query : nullptr, state.keys, state.values, context, choose_keys(layer)},
      at.splits, at.heads);
  project({{weights.output, at_.results}}, at.heads);
  add_result();
}

ChosenBlocks Pass::choose_keys(const Layer& layer) {
  const int block = layer.shape.block_tokens;
  if (block == 0) return {};
  const auto& at = at_.attention;
  const IndexerInputs inputs{at.indexer_queries, model_.state(layer.index).block_keys,
                             ceil_div(model_.context(), block)};
  const ChosenBlocks chosen{at.blocks, shape_.indexer.budget_tokens / block, block};
  if (rows_.count <= kMaxWindow) {
    choose_window_blocks(queue_, shape_.indexer, rows_, inputs, at.block_scores, chosen);
  } else {
    choose_chunk_blocks(queue_, shape_.indexer, rows_, inputs, chosen);
  }
  return chosen;
}

void Pass::experts(const Layer& layer) {
  const Mixture& weights = layer.mixture;
  project({{weights.router, at_.experts.scores}, {weights.shared_router, at_.experts.shared_scores}},
          at_.input);
  const Router router{.experts = shape_.mixture.experts,
                      .used = shape_.mixture.used,
                      .scores = weights.router.empty() ? nullptr : at_.experts.scores,
                      .shared_scores = weights.shared_router.empty() ? nullptr : at_.experts.shared_scores,
                      .weights = at_.weights};
  run_experts(layer, router);
  add_result(at_.weights, router.places());
}

void Pass::add_result(const float* weights, int count) {
  pending_ = {at_.results, weights, count, shape_.stream_rank > 0 ? at_.shares : nullptr};
}

void Pass::normalize_residual(const float* norm, float* output) {
  add_and_normalize(queue_, streams(), at_.residual, std::exchange(pending_, {}), norm, shape_.epsilon,
                    output);
}

}  // namespace strata::cuda
