#include "engine/model/shape.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/model/architecture.h"
#include "kernels/mailbox.h"

namespace strata {
namespace {

// Far above any real model, and low enough that a product of two or three of them fits an int.
constexpr int kMostWidth = 1 << 17;
constexpr int kMostHeads = 1 << 9;
constexpr int kMostLayers = 1 << 9;
constexpr int kMostExperts = 1 << 12;
constexpr int kMostVocabulary = 1 << 22;

// The keys under an architecture's prefix.
class Keys {
 public:
  Keys(const gguf::Files& files, std::string_view architecture)
      : files_(files), prefix_(std::string(architecture) + ".") {}

  [[nodiscard]] bool has(const char* key) const { return files_.has(prefix_ + key); }
  [[nodiscard]] std::string_view text(const char* key) const { return files_.text(prefix_ + key); }
  [[nodiscard]] std::vector<int64_t> list(const char* key) const { return files_.integers(prefix_ + key); }

  [[nodiscard]] int within(const char* key, int least, int most) const {
    const int64_t value = files_.integer(prefix_ + key);
    if (value < least || value > most)
      refuse(key, fmt::format("is {}, but must be {} to {}", value, least, most));
    return static_cast<int>(value);
  }

  [[nodiscard]] int count(const char* key, int most) const { return within(key, 1, most); }

  [[nodiscard]] int count_or(const char* key, int most, int absent) const {
    return has(key) ? count(key, most) : absent;
  }

  [[nodiscard]] double positive(const char* key) const {
    const double value = files_.number(prefix_ + key);
    if (!std::isfinite(value) || value <= 0) refuse(key, fmt::format("is {}, but must be above 0", value));
    return value;
  }

  [[nodiscard]] std::vector<uint64_t> unsigned_list(const char* key, size_t length) const {
    const std::vector<int64_t> values = list(key);
    if (values.size() != length)
      refuse(key, fmt::format("has {} entries, but must have {}", values.size(), length));
    if (std::ranges::min(values) < 0) refuse(key, "has a negative entry");
    return {values.begin(), values.end()};
  }

  void require(bool holds, const char* key, std::string_view problem) const {
    if (!holds) refuse(key, problem);
  }

  [[noreturn]] void refuse(const char* key, std::string_view problem) const {
    throw Error("{}: {}{} {}; use another conversion of the model", files_.path().string(), prefix_, key,
                problem);
  }

 private:
  const gguf::Files& files_;
  std::string prefix_;
};

void refuse_rope_scaling(const Keys& keys) {
  if (keys.has("rope.scaling.type")) {
    const std::string_view type = keys.text("rope.scaling.type");
    keys.require(type == "none", "rope.scaling.type",
                 fmt::format("is '{}', but Strata does not support RoPE scaling", type));
    return;
  }
  for (const char* key : {"rope.scaling.factor", "rope.scale_linear"}) {
    keys.require(!keys.has(key) || keys.positive(key) == 1, key,
                 "is set, but Strata does not support RoPE scaling");
  }
}

AttentionShape read_attention(const Keys& keys, const Architecture& architecture, int width) {
  AttentionShape shape{.heads = keys.count("attention.head_count", kMostHeads), .gated = architecture.hybrid};
  shape.kv_heads = keys.count_or("attention.head_count_kv", shape.heads, shape.heads);
  keys.require(shape.heads % shape.kv_heads == 0, "attention.head_count_kv",
               "does not divide the number of heads");
  shape.head_size = keys.count_or("attention.key_length", kMostHeads, width / shape.heads);
  keys.require(shape.head_size > 0 && shape.head_size <= kMostHeads && shape.head_size % kGroupValues == 0,
               "attention.key_length", "must be a multiple of 32, up to 512");
  keys.require(keys.count_or("attention.value_length", kMostHeads, shape.head_size) == shape.head_size,
               "attention.value_length", "differs from the keys' length");
  refuse_rope_scaling(keys);
  shape.rope = {.size = keys.count_or("rope.dimension_count", shape.head_size, shape.head_size),
                .base = keys.has("rope.freq_base") ? keys.positive("rope.freq_base") : 10000,
                .adjacent_pairs = architecture.adjacent_pairs};
  keys.require(shape.rope.size % 2 == 0, "rope.dimension_count", "is odd");
  return shape;
}

DeltaNetShape read_deltanet(const Keys& keys, const Architecture& architecture) {
  const DeltaNetShape shape{.key_heads = keys.count("ssm.group_count", kMostHeads),
                            .value_heads = keys.count("ssm.time_step_rank", kMostHeads),
                            .head_size = keys.count("ssm.state_size", kMostHeads),
                            .conv_taps = keys.count("ssm.conv_kernel", kMostTaps),
                            .sigmoid_gate = architecture.hyper_connected};
  keys.require(shape.head_size % kGroupValues == 0, "ssm.state_size", "must be a multiple of 32");
  return shape;
}

MixtureShape read_mixture(const Keys& keys, const Architecture& architecture) {
  if (!architecture.routed) return {.width = keys.count("feed_forward_length", kMostWidth)};
  const int experts = keys.count("expert_count", kMostExperts);
  return {
      .experts = experts,
      .used = keys.count("expert_used_count", std::min(experts, kMostExpertsUsed)),
      .width = keys.count("expert_feed_forward_length", kMostWidth),
      .shared_width = architecture.hybrid ? keys.count("expert_shared_feed_forward_length", kMostWidth) : 0};
}

int count_main_layers(const Keys& keys) {
  const int blocks = keys.count("block_count", kMostLayers);
  return blocks - (keys.has("nextn_predict_layers") ? keys.within("nextn_predict_layers", 0, blocks - 1) : 0);
}

std::vector<LayerShape> read_layers(const Keys& keys, const Architecture& architecture) {
  std::vector<LayerShape> layers(count_main_layers(keys));
  if (!architecture.hybrid) return layers;

  const size_t interval = keys.count_or("full_attention_interval", kMostLayers, 4);
  const auto listed = keys.has("attention.recurrent_layers") ? keys.list("attention.recurrent_layers")
                                                             : std::vector<int64_t>{};
  for (size_t i = 0; i < layers.size(); ++i) {
    layers[i].recurrent = i < listed.size() ? listed[i] != 0 : (i + 1) % interval != 0;
  }
  return layers;
}

int checked_block_tokens(const Keys& keys, const IndexerShape& indexer, int64_t ratio, size_t layer) {
  keys.require(ratio >= 1 && ratio <= std::min(indexer.budget_tokens, kMostHeads),
               "attention.compress_ratios",
               fmt::format("is {} for attention layer {}, which marks a faulty conversion", ratio, layer));
  return static_cast<int>(ratio);
}

void read_indexer(const Keys& keys, Shape& shape) {
  shape.indexer = {
      .heads = keys.count("attention.indexer.head_count", kMostHeads),
      .head_size = keys.within("attention.indexer.key_length", shape.attention.rope.size, kMostHeads),
      .budget_tokens = keys.count("attention.indexer.top_k", kMostWidth)};
  keys.require(shape.indexer.head_size % kGroupValues == 0, "attention.indexer.key_length",
               "must be a multiple of 32");
  const std::vector<int64_t> ratios = keys.list("attention.compress_ratios");
  keys.require(ratios.size() >= shape.layers.size(), "attention.compress_ratios",
               "does not cover every layer");
  for (size_t i = 0; i < shape.layers.size(); ++i) {
    if (shape.layers[i].recurrent) continue;
    shape.layers[i].block_tokens = checked_block_tokens(keys, shape.indexer, ratios[i], i);
  }
}

void read_ngrams(const Keys& keys, Shape& shape) {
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
  if (find_architecture(shape.architecture)->guess == nullptr)
    return fmt::format("the architecture {} has none", shape.architecture);
  if (const std::string_view name = draft.text("general.architecture"); name != shape.architecture)
    return fmt::format("its architecture is '{}', not '{}'", printable(name), shape.architecture);
  if (!declares_draft_layer(draft)) return "it has none, since nextn_predict_layers is 0 or absent";

  const auto differs = [](std::string_view what, int64_t found, int64_t wanted) {
    return fmt::format("its {} is {}, not {}", what, found, wanted);
  };
  for (const char* name : kSharedKeys) {
    const std::string key = fmt::format("{}.{}", shape.architecture, name);
    if (draft.has(key) && model.has(key) && draft.integer(key) != model.integer(key))
      return differs(name, draft.integer(key), model.integer(key));
  }
  if (const int layers = count_main_layers(Keys(draft, shape.architecture)); layers != shape.layer_count())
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

Shape read_shape(const gguf::Files& files) {
  Shape shape{.architecture = std::string(files.text("general.architecture"))};
  const Architecture* architecture = find_architecture(shape.architecture);
  if (architecture == nullptr) {
    throw Error("{}: the architecture '{}' is not supported; use a model of one of these: {}",
                files.path().string(), shape.architecture, architecture_names());
  }
  const Keys keys(files, architecture->name);
  shape.width = keys.count("embedding_length", kMostWidth);
  shape.vocabulary = read_vocabulary(files);
  shape.trained_context = keys.count("context_length", 1 << 30);
  shape.epsilon = static_cast<float>(keys.positive("attention.layer_norm_rms_epsilon"));
  shape.attention = read_attention(keys, *architecture, shape.width);
  shape.mixture = read_mixture(keys, *architecture);
  shape.layers = read_layers(keys, *architecture);
  if (architecture->hybrid) shape.deltanet = read_deltanet(keys, *architecture);
  if (architecture->hyper_connected) {
    shape.streams = keys.count("hyper_connection.count", kMostStreams);
    shape.stream_rank = keys.count("hyper_connection.low_rank", kMostWidth);
    read_indexer(keys, shape);
    read_ngrams(keys, shape);
  }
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
  const Keys keys(draft, shape.architecture);
  if (shape.indexer.heads == 0 || !keys.has("attention.compress_ratios")) return {};
  const std::vector<int64_t> ratios = keys.list("attention.compress_ratios");
  const size_t layer = shape.layers.size();
  if (layer >= ratios.size() || ratios[layer] == 0) return {};
  return {.block_tokens = checked_block_tokens(keys, shape.indexer, ratios[layer], layer)};
}

}  // namespace strata
