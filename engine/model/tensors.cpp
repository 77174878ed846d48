#include "engine/model/tensors.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/model/expert_tensors.h"
#include "kernels/formats/interleaved.h"

namespace strata::model {
namespace {

using Part = TensorFinder::Part;

// Walks through a model's parts, and gives each dense tensor the next place in the image.
class ImageLayout {
 public:
  ImageLayout(const gguf::Files& files, const gguf::Files& draft_files, const Shape& shape,
              const uint8_t* image)
      : in_model_(files), in_draft_(draft_files), shape_(shape), family_(*shape.family), image_(image) {}

  Tensors find_all() && {
    found_.embedding = finder_->matrices("token_embd.weight", shape_.width, shape_.vocabulary);
    if (std::ranges::any_of(shape_.layers, &LayerShape::ngrams)) found_.ngram_table = &ngram_table();
    if (const std::string name = "rope_freqs.weight"; family_.attention.rope_factors && finder_->has(name))
      found_.rope_factors = finder_->floats(name, shape_.attention.rope.size / 2);
    for (int index = 0; index < shape_.layer_count(); ++index)
      found_.weights.layers.push_back(layer(index, shape_.layers[index]));
    found_.weights.embeds = shape_.first_layer == 0;
    if (shape_.has_output) {
      found_.weights.output_input = output_input("output_hc", "output_norm");
      const char* output = finder_->has("output.weight") ? "output" : "token_embd";
      found_.weights.output = matrix(output, shape_.width, shape_.vocabulary);
    }
    if (shape_.first_layer == 0 && shape_.has_output)
      finder_->refuse_unknown(family_.name, [&](std::string_view name) { return may_go_unused(name); });
    if (shape_.draft) {
      finder_ = &in_draft_;
      found_.weights.draft = draft_layer(*shape_.draft);
    }
    found_.dense_bytes += kMatrixAlignment;
    return std::move(found_);
  }

 private:
  // A file may hold draft layers, and Ollama's also the vision tower. Any other tensor is part of the answer.
  [[nodiscard]] bool may_go_unused(std::string_view name) const {
    for (int block = shape_.layer_count(); block < shape_.blocks; ++block) {
      if (name.starts_with(fmt::format("blk.{}.", block))) return true;
    }
    return name.starts_with("mtp.") || name.starts_with("v.") || name.starts_with("mm.");
  }

  // The embedding and the output matrix of a separate file are copies of the model's, and stay unread.
  DraftLayer draft_layer(const LayerShape& shape) {
    const std::string at = fmt::format("blk.{}.nextn.", shape_.first_layer + shape_.layer_count());
    if (const std::string name = at + "embed_tokens.weight"; finder_->has(name))
      found_.draft_embedding = finder_->matrices(name, shape_.width, shape_.vocabulary);
    const bool own_output = finder_->has(at + "shared_head_head.weight");
    return {.token_norm = norm(at + "enorm", shape_.width),
            .state_norm = norm(at + "hnorm", shape_.residual_width()),
            .join = matrix(at + "eh_proj", 2 * shape_.width, shape_.width),
            .layer = layer(shape_.layer_count(), shape),
            .output_input = output_input(at + "hc_head", at + "shared_head_norm"),
            .output = own_output ? matrix(at + "shared_head_head", shape_.width, shape_.vocabulary)
                                 : found_.weights.output};
  }

  Layer layer(int index, const LayerShape& shape) {
    const std::string at = fmt::format("blk.{}.", shape_.first_layer + index);
    Layer layer{.index = index, .shape = shape};
    if (layer.shape.ngrams) layer.ngrams = ngram_mixer(at);
    layer.mixer_input = input(at + "hc_attn", at + "attn_norm");
    if (layer.shape.recurrent) {
      layer.deltanet = deltanet(at);
    } else {
      layer.attention = attention(at, shape);
    }
    if (layer.shape.block_tokens > 0) layer.indexer = indexer(at + "indexer.", shape);
    layer.mixture_input = input(at + "hc_ffn", at + std::string(family_.feed_forward.norm));
    layer.mixture = mixture(at);
    if (family_.normed_results) {
      layer.mixer_result_norm = norm(at + "post_attention_norm", shape_.width);
      layer.mixture_result_norm = norm(at + "post_ffw_norm", shape_.width);
    }
    if (const std::string name = at + "layer_output_scale.weight"; family_.layer_scales && finder_->has(name))
      layer.scale = floats(name, 1);
    found_.experts.push_back(find_experts(*finder_, at, shape_));
    const ExpertTensors& experts = found_.experts.back();
    found_.matrices.push_back({experts.gate.tensor->name, experts.layout.shapes.gate});
    found_.matrices.push_back({experts.up.tensor->name, experts.layout.shapes.up});
    found_.matrices.push_back({experts.down.tensor->name, experts.layout.shapes.down});
    return layer;
  }

  Input input(const std::string& connection, const std::string& norm_name) {
    if (family_.residual == Residual::plain) return {.norm = norm(norm_name, shape_.width)};
    const int width = shape_.residual_width();
    const auto [down, inject] = matrices(connection, "_down_inject",
                                         {{"_down", shape_.stream_rank}, {"_inject", shape_.streams}}, width);
    return {.streams = {.norm = norm(connection + "_norm", width),
                        .down = down,
                        .up = matrix(connection + "_up", shape_.stream_rank, width),
                        .inject = inject}};
  }

  // The logits are linear in the last norm's weights, so those take the logits' divisor.
  Input output_input(const std::string& connection, const std::string& norm_name) {
    if (family_.residual == Residual::plain)
      return {.norm = norm(norm_name, shape_.width, 1 / shape_.scales.logit_divisor)};
    const int width = shape_.residual_width();
    return {.streams = {.norm = norm(connection + "_norm", width),
                        .down = matrix(connection + "_down", width, shape_.stream_rank),
                        .up = matrix(connection + "_up", shape_.stream_rank, width)}};
  }

  Attention attention(const std::string& at, const LayerShape& layer) {
    const AttentionFeatures& features = family_.attention;
    const AttentionShape& shape = shape_.attention_of(layer);
    const Part parts[] = {
        {"attn_q", shape.query_width()}, {"attn_k", shape.kv_width()}, {"attn_v", shape.kv_width()}};
    Attention weights;
    if (features.keys_as_values && !finder_->has(at + "attn_v.weight") &&
        !finder_->has(at + "attn_qkv.weight")) {
      weights.query = matrix(at + "attn_q", shape_.width, shape.query_width());
      weights.key = weights.value = matrix(at + "attn_k", shape_.width, shape.kv_width());
    } else {
      const auto [query, key, value] = matrices(at, "attn_qkv", parts, shape_.width);
      weights = {query, key, value};
    }
    weights.output = matrix(at + "attn_output", shape.width(), shape_.width);
    if (features.normed_values) weights.value_norm = place_floats({}, shape.head_size);
    if (features.sinks) weights.sinks = floats(at + "attn_sinks.weight", shape.heads);
    if (features.normed_heads) {
      weights.query_norm = query_norm(at + "attn_q_norm", shape.head_size, layer);
      weights.key_norm = norm(at + "attn_k_norm", shape.head_size);
    }
    if (!features.biases) return weights;
    if (finder_->has(at + "attn_q.bias") || finder_->has(at + "attn_qkv.bias")) {
      const std::vector<TensorRows> biases = finder_->floats(at + "attn_qkv.bias", named(at, parts, ".bias"));
      weights.query_bias = place_floats(biases[0], shape.query_width());
      weights.key_bias = place_floats(biases[1], shape.kv_width());
      weights.value_bias = place_floats(biases[2], shape.kv_width());
    }
    if (const std::string name = at + "attn_output.bias"; finder_->has(name))
      weights.output_bias = floats(name, shape_.width);
    return weights;
  }

  // YaRN multiplies the rotated values of both the queries and the keys, and a score is linear in each.
  const float* query_norm(const std::string& name, int length, const LayerShape& layer) {
    const auto factor = static_cast<float>(shape_.yarn_of(layer).value_or(Yarn{}).score_factor);
    return place_floats(finder_->floats(name + ".weight", length), length, factor,
                        shape_.attention_of(layer).rope.size);
  }

  Indexer indexer(const std::string& at, const LayerShape& layer) {
    const IndexerShape& shape = shape_.indexer;
    return {.query = matrix(at + "q_proj", shape_.width, shape.heads * shape.head_size),
            .key = matrix(at + "k_proj", shape_.width, shape.head_size),
            .query_norm = query_norm(at + "q_norm", shape.head_size, layer),
            .key_norm = norm(at + "k_norm", shape.head_size)};
  }

  DeltaNet deltanet(const std::string& at) {
    const DeltaNetShape& shape = shape_.deltanet;
    const auto [qkv, gate] = deltanet_inputs(at);
    const auto [beta, alpha] = deltanet_rates(at);
    const char* dt_bias = finder_->has(at + "ssm_dt") ? "ssm_dt" : "ssm_dt.bias";  // The first is Ollama's.
    return {.qkv = qkv,
            .gate = gate,
            .alpha = alpha,
            .beta = beta,
            .output = matrix(at + "ssm_out", shape.value_width(), shape_.width),
            .conv = floats(at + "ssm_conv1d.weight", shape.conv_taps, shape.qkv_width()),
            .decay = floats(at + "ssm_a", shape.value_heads),
            .dt_bias = floats(at + dt_bias, shape.value_heads),
            .norm = norm(at + "ssm_norm", shape.head_size)};
  }

  // Older files of a family with grouped heads keep the checkpoint's one matrix, which goes by key head.
  std::array<Matrix, 2> deltanet_inputs(const std::string& at) {
    const DeltaNetShape& shape = shape_.deltanet;
    if (!shape.grouped_heads || !finder_->has(at + "ssm_in.weight")) {
      return matrices(at, "attn_qkv_gate",
                      {{"attn_qkv", shape.qkv_width()}, {"attn_gate", shape.value_width()}}, shape_.width);
    }
    const int values = shape.value_width() / shape.key_heads;
    const Part parts[] = {{"q", shape.head_size}, {"k", shape.head_size}, {"v", values}, {"z", values}};
    const std::vector<TensorRows> stacks =
        finder_->interleaved(at + "ssm_in.weight", parts, shape_.width, shape.key_heads);
    return {gather(std::span(stacks).first(3), shape.qkv_width()),
            gather({&stacks[3], 1}, shape.value_width())};
  }

  std::array<Matrix, 2> deltanet_rates(const std::string& at) {
    const DeltaNetShape& shape = shape_.deltanet;
    if (!shape.grouped_heads) {
      return matrices(at, "ssm_beta_alpha",
                      {{"ssm_beta", shape.value_heads}, {"ssm_alpha", shape.value_heads}}, shape_.width);
    }
    const int heads = shape.value_heads / shape.key_heads;
    const Part parts[] = {{"b", heads}, {"a", heads}};
    const std::vector<TensorRows> stacks =
        finder_->interleaved(at + "ssm_ba.weight", parts, shape_.width, shape.key_heads);
    return {gather({&stacks.front(), 1}, shape.value_heads), gather({&stacks.back(), 1}, shape.value_heads)};
  }

  // One matrix of `rows`, from every key head's rows in one stack and then in the next.
  Matrix gather(std::span<const TensorRows> stacks, int rows) {
    Matrix matrix = use(stacks.front(), shape_.width, rows);
    uint64_t offset = found_.dense_bytes;
    for (const TensorRows& stack : stacks) {
      for (int head = 0; head < shape_.deltanet.key_heads; ++head, offset += stack.bytes)
        found_.dense.push_back(
            {&finder_->files(), {stack.tensor, stack.offset_of(head), stack.bytes}, offset});
    }
    matrix.data = reserve(interleaved_bytes(matrix));
    return matrix;
  }

  NgramMixer ngram_mixer(const std::string& at) {
    const int width = shape_.residual_width();
    return {.key = matrix(at + "ple_key", shape_.ngrams.width(), width),
            .value = matrix(at + "ple_value", shape_.ngrams.width(), shape_.width),
            .key_norm = norm(at + "ple_norm_key", width),
            .query_norm = norm(at + "ple_norm_query", width),
            .conv_norm = norm(at + "ple_norm_conv", width),
            .conv = floats(at + "ple_conv1d.weight", shape_.ngrams.conv_taps, width)};
  }

  Mixture mixture(const std::string& at) {
    const FeedForwardFeatures& features = family_.feed_forward;
    const int width = shape_.width;
    const int experts = shape_.mixture.experts;
    Mixture weights;
    if (features.router == RouterKind::none) return weights;
    weights.router = matrix(at + "ffn_gate_inp", width, experts);
    if (features.biases) weights.router_bias = floats(at + "ffn_gate_inp.bias", experts);
    if (features.expert_scales) weights.expert_scales = floats(at + "ffn_down_exps.scale", experts);
    if (features.shared_expert == SharedExpert::sigmoid_gated) {
      weights.shared = shared_expert(at, "_shexp");
      weights.shared_router = matrix(at + "ffn_gate_inp_shexp", width, 1);
    } else if (features.shared_expert == SharedExpert::normed_apart) {
      weights.shared = shared_expert(at, "");
      weights.router_norm = place_floats(finder_->floats(at + "ffn_gate_inp.scale", width), width,
                                         1 / std::sqrt(static_cast<float>(width)));
      weights.shared_norm = norm(at + "ffn_norm", width);
      weights.shared_result_norm = norm(at + "post_ffw_norm_1", width);
      weights.routed_result_norm = norm(at + "post_ffw_norm_2", width);
    }
    return weights;
  }

  Expert shared_expert(const std::string& at, const char* ending) {
    const int inner = shape_.mixture.shared_width;
    return {.gate = matrix(at + "ffn_gate" + ending, shape_.width, inner),
            .up = matrix(at + "ffn_up" + ending, shape_.width, inner),
            .down = matrix(at + "ffn_down" + ending, inner, shape_.width)};
  }

  const gguf::Tensor& ngram_table() {
    const std::string name = "per_layer_token_embd.weight";
    if (!finder_->has(name)) finder_->refuse(name, "is missing, as in a file converted with --no-ple");
    const NgramShape& ngrams = shape_.ngrams;
    uint64_t rows = 0;
    for (int head = 0; head < ngrams.heads(); ++head) {
      rows = std::max(rows, ngrams.head_offsets[head] + ngrams.head_sizes[head]);
    }
    const gguf::Tensor& table = finder_->named(name);
    if (table.shape.size() != 2 || table.shape[0] != static_cast<uint64_t>(ngrams.row_width) ||
        table.shape[1] < rows) {
      finder_->refuse(name, fmt::format("has the shape {}, but the metadata asks for at least {} rows of {}",
                                        table.shape, rows, ngrams.row_width));
    }
    return table;
  }

  static std::vector<Part> named(const std::string& at, std::span<const Part> parts, const char* ending) {
    std::vector<Part> whole;
    for (const Part& part : parts) whole.push_back({at + part.name + ending, part.rows});
    return whole;
  }

  // Matrices that take the same input, which a converter may have joined into one.
  template <size_t N>
  std::array<Matrix, N> matrices(const std::string& at, const char* joined, const Part (&parts)[N],
                                 int columns) {
    const std::vector<TensorRows> stored =
        finder_->matrices(at + joined + ".weight", named(at, parts, ".weight"), columns);
    std::array<Matrix, N> placed;
    for (size_t i = 0; i < N; ++i) placed[i] = place_matrix(stored[i], columns, parts[i].rows);
    return placed;
  }

  Matrix matrix(const std::string& name, int columns, int rows) {
    return place_matrix(finder_->matrices(name + ".weight", columns, rows), columns, rows);
  }

  const float* norm(const std::string& name, int length, float factor = 1) {
    return place_floats(finder_->floats(name + ".weight", length), length, factor);
  }

  const float* floats(const std::string& name, int columns, int rows = 1) {
    return place_floats(finder_->floats(name, columns, rows), static_cast<size_t>(columns) * rows);
  }

  Matrix use(const TensorRows& stored, int columns, int rows) {
    const Matrix matrix{nullptr, stored.format(), columns, rows};
    found_.matrices.push_back({stored.tensor->name, matrix});
    return matrix;
  }

  Matrix place_matrix(const TensorRows& stored, int columns, int rows) {
    Matrix matrix = use(stored, columns, rows);
    found_.dense.push_back({&finder_->files(), stored, found_.dense_bytes});
    matrix.data = reserve(interleaved_bytes(matrix));  // The GPU reorders it in place.
    return matrix;
  }

  const float* place_floats(const TensorRows& stored, size_t count, float factor = 1,
                            size_t scaled = SIZE_MAX) {
    found_.dense.push_back({&finder_->files(), stored, found_.dense_bytes, count, factor, scaled});
    return reinterpret_cast<const float*>(reserve(count * sizeof(float)));
  }

  const uint8_t* reserve(size_t bytes) {
    const uint8_t* start = image_ != nullptr ? image_ + found_.dense_bytes : nullptr;
    found_.dense_bytes += round_up(bytes, kMatrixAlignment);
    return start;
  }

  TensorFinder in_model_;
  TensorFinder in_draft_;
  TensorFinder* finder_ = &in_model_;
  const Shape& shape_;
  const Family& family_;
  const uint8_t* image_;
  Tensors found_;
};

}  // namespace

Tensors find_tensors(const gguf::Files& files, const gguf::Files& draft_files, const Shape& shape,
                     const uint8_t* image) {
  return ImageLayout(files, draft_files, shape, image).find_all();
}

}  // namespace strata::model
