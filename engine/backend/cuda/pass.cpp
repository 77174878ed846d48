#include "engine/backend/cuda/pass.h"

#include <utility>

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/heads.h"

namespace strata::cuda {
namespace {

bool keys_are_values(const Attention& weights) { return weights.key.data == weights.value.data; }

}  // namespace

void describe_rows(const model::Shape& shape, std::span<const backend::Row> rows, RowInfo* info) {
  const int block = std::max(1, block_tokens_of(shape));
  int earlier = 0;
  for (size_t i = 0; i < rows.size(); ++i) {
    const backend::Row& row = rows[i];
    earlier = i > 0 && row.sequence == rows[i - 1].sequence && row.position() > 0 ? earlier + 1 : 0;
    const auto at = [&](int position, int draft) -> RowInfo {
      return {position,
              row.sequence,
              earlier,
              draft,
              row.image_vector != nullptr ? 1 : 0,
              row.rotary_at(position),
              row.rotary_at(position / block * block)};
    };
    info[i] = at(row.position(), row.draft ? 1 : 0);
    info[rows.size() + i] = at(row.position() - 1, 0);
  }
}

std::optional<int> Pass::run(int first, const std::function<bool(const model::Layer&)>& stops) {
  const std::optional<int> stopped = model::forward(model_.weights(), *this, first, stops);
  if (stopped) {  // Any norm will do, since nothing takes its result.
    const model::Input& input = model_.weights().layers.front().mixer_input;
    normalize_residual(input.hyper_connected() ? input.streams.norm : input.norm, {});
  }
  return stopped;
}

void Pass::draft() {
  drafting_ = true;
  model::forward_draft_layer(*model_.weights().draft, *this);
}

void Pass::embed() {
  dequantize_rows(launch_, tokens_.embeddings(rows_.count), shape_.streams, at_.residual,
                  shape_.scales.embedding, {rows_.info, tokens_.image_vectors()});
}

void Pass::add_ngrams(const model::Layer& layer) {
  const NgramMixer& weights = layer.ngrams;
  const auto& [embedding, keys, queries, values] = at_.ngrams;
  normalize_residual(weights.query_norm, {queries});
  await_ngrams(layer);
  dequantize_rows(launch_, tokens_.ngrams(rows_.count), 1, embedding);
  project({{weights.key, keys}, {weights.value, values}}, rounded(embedding, shape_.ngrams.width()));
  add_and_normalize(launch_, streams(), keys, {}, weights.key_norm, shape_.epsilon, {keys});
  gate_ngrams(launch_, streams(), keys, queries, values, at_.residual);
  add_and_normalize(launch_, streams(), keys, {}, weights.conv_norm, shape_.epsilon, {keys});
  convolve(launch_, ngram_convolution(shape_, weights.conv), rows_, keys,
           model_.state(layer.index).ngram_history, at_.residual);
}

void Pass::read_normed(const float* norm) { normalize_residual(norm, input()); }

void Pass::read_streams(const HyperConnection& connection) {
  const Operand normed{at_.streams.normed, at_.halves};
  normalize_residual(connection.norm, normed);
  mix(connection, normed);
}

void Pass::deltanet(const model::Layer& layer) {
  const DeltaNet& weights = layer.deltanet;
  const auto& [qkv, spans, gate, alpha, beta, heads] = at_.deltanet;
  project({{weights.qkv, qkv}, {weights.gate, gate}, {weights.alpha, alpha}, {weights.beta, beta}}, input());
  project({{weights.output, at_.results}}, run_deltanet(layer, {qkv, gate, alpha, beta}));
  add_result({.whole = layer.mixer_result_norm});
}

void Pass::attention(const model::Layer& layer) {
  const auto& at = at_.attention;
  project_heads(layer, true);
  const int together = layer.shape.sliding ? kSlidingRows : rows_.count;
  for (int first = 0; first < rows_.count; first += together) {
    const int end = std::min(first + together, rows_.count);
    make_heads(layer, true, first, {attending_.info + first, end - first});
    // Rows within the indexer's budget see all their keys, so they can share the loads.
    const ChosenBlocks chosen = choose_keys(layer);
    const int sparse =
        chosen.blocks == nullptr ? end : rows_before((chosen.most + 1) * chosen.block_tokens - 1);
    attend_rows(layer, first, sparse, {});
    attend_rows(layer, sparse, end, chosen);
  }
  project({{layer.attention.output, at_.results}}, operand(at.heads));
  add_result({.whole = layer.mixer_result_norm});
  pending_.bias = layer.attention.output_bias;
}

void Pass::attend_rows(const model::Layer& layer, int first, int end, ChosenBlocks chosen) {
  if (first == end) return;
  const AttentionShape& shape = shape_.attention_of(layer.shape);
  const LayerState& state = model_.state(layer.index);
  const auto& at = at_.attention;
  const size_t start = static_cast<size_t>(first) * shape.width();
  if (chosen.blocks != nullptr) chosen.blocks += static_cast<size_t>(first) * chosen.most;
  Operand output = operand(at.heads + start);
  if (output.halves != nullptr) output.halves += start;
  attend(launch_, shape, {attending_.info + first, end - first},
         {at.queries + start, shape.gated ? at.query + 2 * start : nullptr, state.keys, state.values,
          state.capacity, chosen, layer.attention.sinks},
         at.splits, output);
}

void Pass::cache_keys(const model::Layer& layer) {
  project_heads(layer, false);
  make_heads(layer, false, 0, attending_);
}

void Pass::project_heads(const model::Layer& layer, bool with_queries) {
  const Attention& weights = layer.attention;
  const auto& at = at_.attention;
  project({{with_queries ? weights.query : Matrix{}, at.query},
           {weights.key, at.key},
           {keys_are_values(weights) ? Matrix{} : weights.value, at.value},
           {with_queries ? layer.indexer.query : Matrix{}, at.indexer_query},
           {layer.indexer.key, at.indexer_key}},
          input());
}

// For the projections from row `first` on. A layer with an indexer takes all its rows at once.
void Pass::make_heads(const model::Layer& layer, bool with_queries, int first, Rows rows) {
  const AttentionShape& shape = shape_.attention_of(layer.shape);
  const Attention& weights = layer.attention;
  const LayerState& state = model_.state(layer.index);
  const auto& at = at_.attention;
  const size_t kv_start = static_cast<size_t>(first) * shape.kv_width();
  const float* query = at.query + static_cast<size_t>(first) * shape.query_width();
  const float* value = (keys_are_values(weights) ? at.key : at.value) + kv_start;
  const int size = shape.head_size;
  HeadSet sets[kMostHeadSets] = {
      {query,
       shape.heads,
       size,
       shape.query_width() / shape.heads,
       weights.query_norm,
       true,
       {at.queries + static_cast<size_t>(first) * shape.width()}},
      {at.key + kv_start, shape.kv_heads, size, size, weights.key_norm, true, state.keys, state.capacity},
      {value, shape.kv_heads, size, size, weights.value_norm, false, state.values, state.capacity}};
  sets[0].bias = weights.query_bias;
  sets[1].bias = weights.key_bias;
  sets[2].bias = weights.value_bias;
  if (const int block = layer.shape.block_tokens; block > 0) {
    const auto [heads, length, budget] = shape_.indexer;
    convolve(launch_, block_key_mean(shape_, layer.shape), attending_, at.indexer_key, state.indexer_history,
             at.block_key);
    sets[3] = {at.indexer_query, heads, length, length, layer.indexer.query_norm, true, {at.indexer_queries}};
    sets[4] = {at.block_key,
               1,
               length,
               length,
               layer.indexer.key_norm,
               true,
               {state.block_keys},
               ceil_div(model_.context(), block),
               block};
  }
  if (!with_queries) sets[0] = sets[3] = {};
  prepare_heads(launch_, sets, rows, shape.rope, model_.rotary_sections(),
                model_.rope_frequencies(layer.shape), shape_.epsilon);
}

ChosenBlocks Pass::choose_keys(const model::Layer& layer) {
  const int block = layer.shape.block_tokens;
  if (block == 0) return {};
  const auto& at = at_.attention;
  const IndexerInputs inputs{at.indexer_queries, model_.state(layer.index).block_keys,
                             ceil_div(model_.context(), block)};
  const ChosenBlocks chosen{at.blocks, shape_.indexer.budget_tokens / block, block};
  if (rows_.count <= kMaxWindow) {
    choose_window_blocks(launch_, shape_.indexer, attending_, inputs, at.block_scores, chosen);
  } else {
    choose_chunk_blocks(launch_, shape_.indexer, attending_, inputs, chosen);
  }
  return chosen;
}

void Pass::experts(const model::Layer& layer) {
  const model::Mixture& weights = layer.mixture;
  const InnerValues& inner = at_.experts.inner;
  const auto [first, stride] = shared_inner();
  const Projection scores{weights.router, at_.experts.scores};
  const Projection shared_scores{weights.shared_router, at_.experts.shared_scores};
  const Projection gate{weights.shared.gate, inner.gate + first, stride};
  const Projection up{weights.shared.up, inner.up + first, stride};
  const Router router{.experts = shape_.mixture.experts,
                      .used = shape_.mixture.used,
                      .has_shared = !weights.shared.gate.empty(),
                      .scores = weights.router.empty() ? nullptr : at_.experts.scores,
                      .shared_scores = weights.shared_router.empty() ? nullptr : at_.experts.shared_scores,
                      .bias = weights.router_bias,
                      .scales = weights.expert_scales,
                      .weights = at_.weights};
  if (weights.router_norm != nullptr) {
    project({gate, up}, input_through(weights.shared_norm));
    project({scores}, input_through(weights.router_norm));
    route(layer, router);
  } else if (rows_.count <= kMaxWindow) {
    project({scores, shared_scores, gate, up}, input());
    route(layer, router);
  } else {  // The shared expert keeps the GPU busy while the host sorts a chunk's choices.
    project({scores, shared_scores}, input());
    route(layer, router);
    project({gate, up}, input());
  }
  run_experts(layer, router);
  add_result({weights.routed_result_norm, weights.shared_result_norm, layer.mixture_result_norm}, at_.weights,
             router.places());
  pending_.layer_scale = layer.scale;
  if (shape_.streams > 1 && rows_.count > kMaxWindow)
    pending_ = add_up(launch_, streams(), pending_, at_.input);
}

Operand Pass::input_through(const float* norm) {
  normalize_residual(norm, at_.other_input);
  return at_.other_input;
}

// States are remembered as the draft layer takes them: with one norm over all the streams.
void Pass::keep_state(model::Carried state) {
  add_and_normalize(launch_, {rows_.count, 1, shape_.residual_width()},
                    state == model::Carried::residual ? at_.residual : at_.input, {},
                    model_.weights().draft->state_norm, shape_.epsilon, {at_.streams.normed});
  exchange_states();
}

// Remembers the rows' states, and puts those of the positions before them in Activations::results.
void Pass::exchange_states() {
  convolve(launch_, state_delay(shape_), rows_, at_.streams.normed,
           model_.state(shape_.layer_count()).state_history, at_.results);
}

void Pass::join_state(const model::DraftLayer& draft) {
  if (drafting_)
    exchange_states();  // The draft layer's row has no state yet. What it leaves here, keep_state replaces.
  const auto& [tokens, joined] = at_.draft;
  dequantize_rows(launch_, tokens_.draft_embeddings(rows_.count), 1, tokens, 1,
                  {rows_.info, tokens_.image_vectors()});
  add_and_normalize(launch_, {rows_.count, 1, shape_.width}, tokens, {}, draft.token_norm, shape_.epsilon,
                    {tokens});
  for (int stream = 0; stream < shape_.streams; ++stream) {
    join_stream(launch_, streams(), stream, tokens, at_.results, operand(joined));
    project({{draft.join, at_.residual + stream * shape_.width, shape_.residual_width()}}, operand(joined));
  }
  attending_.info = rows_.info + rows_.count;
}

Operand Pass::rounded(float* values, size_t width) {
  convert_operand(launch_, operand(values), rows_.count * width);
  return operand(values);
}

void Pass::add_result(const ResultNorms& norms, const float* weights, int count) {
  pending_ = {at_.results, weights, count, shape_.stream_rank > 0 ? at_.stream_gates : nullptr,
              shape_.scales.residual};
  if (norms.whole != nullptr)
    pending_ = add_up_normed(launch_, streams(), pending_, norms, shape_.epsilon, at_.input);
}

void Pass::normalize_residual(const float* norm, const Operand& output) {
  add_and_normalize(launch_, streams(), at_.residual, std::exchange(pending_, {}), norm, shape_.epsilon,
                    output);
}

}  // namespace strata::cuda
