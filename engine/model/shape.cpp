#include "engine/model/shape.h"

#include <algorithm>
#include <climits>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/model/keys.h"
#include "kernels/limits.h"

namespace strata::model {
namespace {

// Far above any real model, and low enough that a product of two or three of them fits an int.
constexpr int kMostWidth = 1 << 17;
constexpr int kMostHeads = 1 << 9;
constexpr int kMostLayers = 1 << 9;
constexpr int kMostExperts = 1 << 12;
constexpr int kMostVocabulary = 1 << 22;
constexpr int kMostContext = 1 << 30;

Scales read_scales(Keys& keys, const Family& family, int width) {
  const auto read = [&](std::string_view key, float unset) {
    return key.empty() ? unset : static_cast<float>(keys.positive_or(key, unset));
  };
  const ScaleKeys& names = family.scales;
  return {read(names.embedding, family.widened_embedding ? std::sqrt(static_cast<float>(width)) : 1),
          read(names.residual, 1), read(names.logit_divisor, 1), read(names.logit_cap, 0)};
}

// A file lists the sliding layers, or states a period.
void mark_sliding_layers(Keys& keys, const SlidingFeatures& features, std::vector<LayerShape>& layers) {
  constexpr const char* kKey = "attention.sliding_window_pattern";
  if (keys.is_list(kKey)) {
    const std::vector<int64_t> listed = keys.list(kKey);
    keys.require(listed.size() >= layers.size(), kKey, "does not cover every layer");
    for (size_t i = 0; i < layers.size(); ++i) layers[i].sliding = listed[i] != 0;
  } else {
    const size_t period = keys.count_or(kKey, kMostLayers, features.period);
    for (size_t i = 0; i < layers.size(); ++i) layers[i].sliding = (i + 1) % period != 0;
  }
}

// Of the layers that are `sliding`, or of the others.
AttentionShape read_attention(Keys& keys, const Shape& model, bool sliding) {
  const AttentionFeatures& features = model.family->attention;
  // The sliding layers may have a key of their own.
  const auto own = [&](const std::string& key) {
    return sliding && keys.has(key + "_swa") ? key + "_swa" : key;
  };
  std::vector<int> layers;
  for (int i = 0; model.family->sliding && i < model.layer_count(); ++i) {
    if (model.layers[i].sliding == sliding) layers.push_back(i);
  }

  AttentionShape shape{.heads = keys.count("attention.head_count", kMostHeads), .gated = features.gated};
  shape.kv_heads = keys.has("attention.head_count_kv")
                       ? keys.count_in("attention.head_count_kv", layers, shape.heads)
                       : shape.heads;
  keys.require(shape.heads % shape.kv_heads == 0, "attention.head_count_kv",
               "does not divide the number of heads");
  shape.head_size = keys.count_or(own("attention.key_length"), kMostHeads, model.width / shape.heads);
  keys.require(shape.head_size > 0 && shape.head_size <= kMostHeads && shape.head_size % kGroupValues == 0,
               own("attention.key_length"), "must be a multiple of 32, up to 512");
  keys.require(keys.count_or(own("attention.value_length"), kMostHeads, shape.head_size) == shape.head_size,
               own("attention.value_length"), "differs from the keys' length");
  shape.score_scale = static_cast<float>(
      keys.positive_or("attention.scale", features.unscaled_scores ? 1 : 1 / std::sqrt(shape.head_size)));
  shape.rope = {.size = keys.count_or(own("rope.dimension_count"), shape.head_size, shape.head_size),
                .base = keys.has(own("rope.freq_base")) ? keys.positive(own("rope.freq_base")) : 10000,
                .adjacent_pairs = features.rope_pairs == RopePairs::adjacent};
  keys.require(shape.rope.size % 2 == 0, own("rope.dimension_count"), "is odd");
  if (sliding) shape.window = keys.count("attention.sliding_window", kMostWidth);

  const std::optional<Yarn> yarn = model.yarn_of({.sliding = sliding});
  keys.require(!yarn || shape.rope.base > 1, own("rope.freq_base"), "must be above 1 for YaRN");
  // A family with a norm for its queries has YaRN's factor in that.
  if (yarn && !features.normed_heads) {
    keys.require(shape.rope.size == shape.head_size, own("rope.dimension_count"),
                 "is less than a head, which Strata does not support with YaRN in this architecture");
    shape.score_scale *= static_cast<float>(yarn->score_factor);
  }
  return shape;
}

void stretch_context(Keys& keys, const gguf::Files& files, std::optional<double> asked_factor, Shape& shape) {
  const bool native = shape.family->attention.native_yarn;
  const Yarn yarn = read_yarn(keys, shape.trained_context, /*rounded=*/!native, asked_factor);
  const auto stretched =
      static_cast<int>(std::min<double>(yarn.original_context * yarn.factor, kMostContext));
  shape.trained_context = asked_factor ? stretched : std::max(shape.trained_context, stretched);
  if (yarn.factor == 1 && yarn.score_factor == 1) return;
  if (asked_factor && files.find("rope_freqs.weight") != nullptr) {
    throw Error("{}: this model scales RoPE in its own way, which YaRN would spoil; set yarn to auto",
                files.path().string());
  }
  shape.yarn = yarn;
  if (native && !asked_factor) return;
  shape.notes.push_back(
      fmt::format("YaRN stretches {} positions {:g} times, as the {} asks, which changes short answers too",
                  yarn.original_context, yarn.factor, asked_factor ? "setting" : "file"));
}

DeltaNetShape read_deltanet(Keys& keys, const DeltaNetFeatures& features) {
  const DeltaNetShape shape{.key_heads = keys.count("ssm.group_count", kMostHeads),
                            .value_heads = keys.count("ssm.time_step_rank", kMostHeads),
                            .head_size = keys.count("ssm.state_size", kMostHeads),
                            .conv_taps = keys.count("ssm.conv_kernel", kMostTaps),
                            .sigmoid_gate = features.output_gate == OutputGate::sigmoid,
                            .grouped_heads = features.grouped_heads};
  keys.require(shape.head_size % kGroupValues == 0, "ssm.state_size", "must be a multiple of 32");
  if (shape.grouped_heads) {
    keys.require(shape.value_heads % shape.key_heads == 0, "ssm.group_count",
                 "does not divide the number of value heads");
    keys.require(!keys.flag_or("ssm.v_head_reordered", false), "ssm.v_head_reordered",
                 "is set, but Strata takes this architecture's heads in the checkpoint's order");
  }
  return shape;
}

// As many equal slices of whole blocks as a row may choose, none much smaller than a usual expert. The count
// changes the order of a sum, so it must depend on nothing but these two widths.
int count_slices(int width, int inner_width) {
  constexpr int kLargestBlockValues = 256;
  constexpr int64_t kLeastMatrixValues = 1 << 20;
  for (int slices = kMostExpertsUsed; slices > 1; --slices) {
    if (inner_width % (slices * kLargestBlockValues) == 0 &&
        int64_t{width} * (inner_width / slices) >= kLeastMatrixValues)
      return slices;
  }
  return 1;
}

void check_activation(Keys& keys, Activation activation) {
  constexpr const char* kKey = "hidden_activation";
  const bool agrees = activation == Activation::geglu
                          ? keys.holds(kKey, "gelu_pytorch_tanh") || keys.holds(kKey, "geglu")
                          : keys.holds(kKey, "silu") || keys.holds(kKey, "swiglu");
  keys.require(agrees || !keys.has(kKey), kKey, "is not this architecture's usual one");
}

MixtureShape read_mixture(Keys& keys, const FeedForwardFeatures& features, int width) {
  check_activation(keys, features.activation);
  MixtureShape shape{.activation = features.activation};
  if (features.router == RouterKind::none) {
    const int inner_width = keys.count(features.width_key, kMostWidth);
    shape.experts = shape.used = count_slices(width, inner_width);
    shape.width = inner_width / shape.experts;
    return shape;
  }
  keys.require(keys.has("expert_count"), "expert_count",
               "is missing, but Strata runs only the mixtures of experts of this architecture");
  shape.experts = keys.count("expert_count", kMostExperts);
  shape.used = keys.count("expert_used_count", std::min(shape.experts, kMostExpertsUsed));
  shape.width = keys.count(features.width_key, kMostWidth);
  if (features.shared_expert == SharedExpert::sigmoid_gated)
    shape.shared_width = keys.count("expert_shared_feed_forward_length", kMostWidth);
  if (features.shared_expert == SharedExpert::normed_apart)
    shape.shared_width = keys.count("feed_forward_length", kMostWidth);
  return shape;
}

int count_main_layers(Keys& keys) {
  const int blocks = keys.count("block_count", kMostLayers);
  return blocks - (keys.has("nextn_predict_layers") ? keys.within("nextn_predict_layers", 0, blocks - 1) : 0);
}

// A file lists the DeltaNet layers, or gives them no KV heads as Ollama's do, or states an interval.
void mark_recurrent_layers(Keys& keys, std::vector<LayerShape>& layers) {
  const auto list_of = [&](const char* key) {
    return keys.has(key) ? keys.list(key) : std::vector<int64_t>{};
  };
  const std::vector<int64_t> listed = list_of("attention.recurrent_layers");
  const std::vector<int64_t> kv_heads = list_of("attention.head_count_kv");
  const bool by_heads = std::ranges::count(kv_heads, 0) > 0;
  const size_t interval = keys.count_or("full_attention_interval", kMostLayers, 4);
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].recurrent = i < listed.size()                 ? listed[i] != 0
                          : by_heads && i < kv_heads.size() ? kv_heads[i] == 0
                                                            : (i + 1) % interval != 0;
  }
}

int checked_block_tokens(const Keys& keys, const IndexerShape& indexer, int64_t ratio, size_t layer) {
  keys.require(ratio >= 1 && ratio <= std::min(indexer.budget_tokens, kMostHeads),
               "attention.compress_ratios",
               fmt::format("is {} for attention layer {}, which marks a faulty conversion", ratio, layer));
  return static_cast<int>(ratio);
}

void read_indexer(Keys& keys, const IndexerFeatures& features, Shape& shape) {
  shape.indexer = {
      .heads = keys.count("attention.indexer.head_count", kMostHeads),
      .head_size = keys.within("attention.indexer.key_length", shape.attention.rope.size, kMostHeads),
      .budget_tokens = keys.count("attention.indexer.top_k", kMostWidth)};
  keys.require(shape.indexer.head_size % kGroupValues == 0, "attention.indexer.key_length",
               "must be a multiple of 32");
  std::vector<int64_t> all_ratios = keys.list("attention.compress_ratios");
  keys.require(all_ratios.size() >= shape.layers.size(), "attention.compress_ratios",
               "does not cover every layer");
  // llama.cpp's converter writes only zeros for a checkpoint that a recent transformers has saved.
  const std::span ratios = std::span(all_ratios).first(shape.layers.size());
  if (std::ranges::count(ratios, 0) == std::ssize(ratios)) {
    std::ranges::fill(ratios, features.block_tokens);
    shape.notes.push_back(
        fmt::format("the file's attention.compress_ratios are all 0, so its indexer takes this family's "
                    "blocks of {} tokens",
                    features.block_tokens));
  }
  for (size_t i = 0; i < shape.layers.size(); ++i) {
    if (shape.layers[i].recurrent) continue;
    shape.layers[i].block_tokens = checked_block_tokens(keys, shape.indexer, ratios[i], i);
  }
}

void read_ngrams(Keys& keys, Shape& shape) {
  if (!keys.has("ple.layers") || keys.list("ple.layers").empty()) return;
  for (const int64_t layer : keys.list("ple.layers")) {
    keys.require(layer >= 0 && layer < shape.layer_count(), "ple.layers",
                 fmt::format("names layer {}, which the model does not have", layer));
    shape.layers[layer].ngrams = true;
  }
  NgramShape& ngrams = shape.ngrams;
  ngrams.length = keys.within("ple.ngram_size", 2, kMostTaps);
  ngrams.row_width = keys.count("embedding_length_per_layer_input", kMostWidth);
  ngrams.conv_taps = keys.count("ple.conv_kernel", kMostTaps);
  ngrams.boundary = keys.within("ple.eos_token_id", 0, kMostVocabulary);
  const int heads = (ngrams.length - 1) * keys.count("ple.heads_per_ngram", kMostHeads);
  ngrams.multipliers = keys.unsigned_list("ple.layer_multipliers", ngrams.length);
  ngrams.head_sizes = keys.unsigned_list("ple.head_vocab_sizes", heads);
  ngrams.head_offsets = keys.unsigned_list("ple.head_offsets", heads);
  keys.require(std::ranges::min(ngrams.head_sizes) > 0, "ple.head_vocab_sizes", "has a size of 0");
}

int read_vocabulary(const gguf::Files& files) {
  const gguf::Tensor* embedding = files.find("token_embd.weight");
  if (embedding == nullptr || embedding->shape.size() != 2 || embedding->shape[1] > kMostVocabulary) {
    throw Error(
        "{}: the tensor token_embd.weight is missing or is no embedding table; download the whole model "
        "again",
        files.path().string());
  }
  return static_cast<int>(embedding->shape[1]);
}

// What a draft layer must have in common with its model.
constexpr const char* kSharedKeys[] = {"embedding_length",
                                       "attention.head_count",
                                       "attention.head_count_kv",
                                       "attention.key_length",
                                       "rope.dimension_count",
                                       "expert_count",
                                       "expert_used_count",
                                       "expert_feed_forward_length",
                                       "expert_shared_feed_forward_length",
                                       "hyper_connection.count",
                                       "hyper_connection.low_rank",
                                       "attention.indexer.head_count",
                                       "attention.indexer.key_length"};

// Why `draft` holds no draft layer for `model`, or nothing.
std::optional<std::string> draft_mismatch(const gguf::Files& draft, const gguf::Files& model,
                                          const Shape& shape) {
  const std::string_view architecture = shape.family->name;
  if (!shape.family->draft_layer) return fmt::format("the architecture {} has none", architecture);
  if (const std::string_view name = draft.text("general.architecture"); name != architecture)
    return fmt::format("its architecture is '{}', not '{}'", printable(name), architecture);
  if (!declares_draft_layer(draft)) return "it has none, since nextn_predict_layers is 0 or absent";

  const auto differs = [](std::string_view what, int64_t found, int64_t wanted) {
    return fmt::format("its {} is {}, not {}", what, found, wanted);
  };
  Keys of_draft(draft, architecture);
  Keys of_model(model, architecture);
  for (const char* key : kSharedKeys) {
    if (!of_draft.has(key) || !of_model.has(key)) continue;
    const int found = of_draft.within(key, 0, INT_MAX);
    if (const int wanted = of_model.within(key, 0, INT_MAX); found != wanted)
      return differs(key, found, wanted);
  }
  if (const int layers = count_main_layers(of_draft); layers != shape.layer_count())
    return differs("number of main layers", layers, shape.layer_count());
  if (draft.find("token_embd.weight") != nullptr && read_vocabulary(draft) != shape.vocabulary)
    return differs("vocabulary", read_vocabulary(draft), shape.vocabulary);
  return std::nullopt;
}

}  // namespace

std::vector<LayerShape> Shape::all_layers() const {
  std::vector<LayerShape> all = layers;
  if (draft) all.push_back(*draft);
  return all;
}

std::optional<Yarn> Shape::yarn_of(const LayerShape& layer) const {
  return has_own_rope(layer) ? std::nullopt : yarn;
}

Shape read_shape(const gguf::Files& files, std::optional<double> yarn_factor) {
  const std::string_view architecture = files.text("general.architecture");
  const Family* family = find_family(architecture);
  if (family == nullptr) {
    throw Error("{}: the architecture '{}' is not supported; use a model of one of these: {}",
                files.path().string(), printable(architecture), family_names());
  }
  Keys keys(files, family->name);
  Shape shape{.family = family, .blocks = keys.count("block_count", kMostLayers)};
  shape.width = keys.count("embedding_length", kMostWidth);
  shape.vocabulary = read_vocabulary(files);
  shape.trained_context = keys.count("context_length", kMostContext);
  shape.epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon"));
  shape.scales = read_scales(keys, *family, shape.width);
  shape.mixture = read_mixture(keys, family->feed_forward, shape.width);
  stretch_context(keys, files, yarn_factor, shape);
  shape.layers.resize(count_main_layers(keys));
  if (family->deltanet) {
    shape.deltanet = read_deltanet(keys, *family->deltanet);
    mark_recurrent_layers(keys, shape.layers);
  }
  if (family->sliding) {
    mark_sliding_layers(keys, *family->sliding, shape.layers);
    shape.sliding_attention = read_attention(keys, shape, /*sliding=*/true);
  } else {
    const double window = keys.positive_or("attention.sliding_window", shape.trained_context);
    keys.require(window >= shape.trained_context, "attention.sliding_window",
                 fmt::format("is {}, but Strata supports no sliding window in this architecture", window));
  }
  shape.attention = read_attention(keys, shape, /*sliding=*/false);
  if (family->residual == Residual::hyper_connected) {
    shape.streams = keys.count("hyper_connection.count", kMostStreams);
    shape.stream_rank = keys.count("hyper_connection.low_rank", kMostWidth);
  }
  if (family->indexer) read_indexer(keys, *family->indexer, shape);
  if (family->ngrams) read_ngrams(keys, shape);
  keys.refuse_unread();
  return shape;
}

bool declares_draft_layer(const gguf::Files& files) {
  const std::string key = fmt::format("{}.nextn_predict_layers", files.text("general.architecture"));
  return files.has(key) && files.integer(key) > 0;
}

LayerShape read_draft_shape(const gguf::Files& draft, const gguf::Files& model, const Shape& shape) {
  if (const auto cause = draft_mismatch(draft, model, shape)) {
    throw Error("{} gives no draft layer for {}: {}; set draft-model to this model's mtp-*.gguf, or to off",
                draft.path().string(), model.path().filename().string(), *cause);
  }
  Keys keys(draft, shape.family->name);
  if (shape.indexer.heads == 0 || !keys.has("attention.compress_ratios")) return {};
  const std::vector<int64_t> ratios = keys.list("attention.compress_ratios");
  const size_t layer = shape.layers.size();
  if (layer >= ratios.size() || ratios[layer] == 0) return {};
  return {.block_tokens = checked_block_tokens(keys, shape.indexer, ratios[layer], layer)};
}

}  // namespace strata::model
