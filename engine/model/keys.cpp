#include "engine/model/keys.h"

#include <fnmatch.h>

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace strata::model {
namespace {

// Keys that have no effect on text, whatever they hold.
constexpr const char* kInertKeys[] = {
    // The tensors' shapes say the same.
    "vocab_size", "ssm.inner_size", "expert_shared_count", "nextn_shared_target_tensors",
    // They describe parts that the family does not have, or that another key turns on.
    "feed_forward_length", "attention.layer_norm_epsilon", "attention.sliding_window_pattern",
    "rope.freq_base_swa", "rope.scaling.finetuned", "rope.scaling.original_context_length",
    "rope.scaling.yarn_*", "pooling_type", "tensor_data_layout",
    // They concern images, and the three position axes that are all the same for text.
    "vision*", "mm.*", "*image_token_id", "video_token_id", "n_deepstack_layers", "*mrope_*",
    "rope.dimension_sections", "rope.section_order"};

// Keys that change the arithmetic, unless they hold one of these values. Any key not named here must be 0.
struct NeutralValues {
  std::string_view key;
  std::string_view lacking;  // what Strata would need for any other value
  std::optional<gguf::Scalar> values[3];
};

constexpr NeutralValues kNeutralValues[] = {
    {"attention.causal", "attention to later tokens", {1.0}},
    {"rope.scaling.type", "RoPE scaling other than YaRN", {"none"}},
    {"rope.scaling.factor", "RoPE scaling other than YaRN", {0.0, 1.0}},
    {"rope.scale_linear", "RoPE scaling other than YaRN", {0.0, 1.0}},
    {"rope.scaling.attn_factor", "that factor", {1.0}},
    // Unset, a softmax over all experts and a softmax over the chosen. With normed weights they are the same.
    {"expert_gating_func", "routers other than a softmax", {0.0, 1.0, 3.0}},
    {"expert_weights_norm", "router weights that do not add up to 1", {1.0}},
    {"norm_top_k_prob", "router weights that do not add up to 1", {1.0}},
    {"expert_weights_scale", "scaled router weights", {0.0, 1.0}},
    {"expert_group_count", "groups of experts", {0.0, 1.0}},
    {"expert_group_used_count", "groups of experts", {0.0, 1.0}},
    {"ssm.v_head_reordered", "DeltaNet heads in the checkpoint's order", {1.0}},
    {"embedding_scale", "that scale in this architecture", {0.0, 1.0}},
    {"residual_scale", "that scale in this architecture", {0.0, 1.0}},
    {"logit_scale", "that scale in this architecture", {0.0, 1.0}},
};

std::string quoted(const std::optional<gguf::Scalar>& value) {
  if (!value) return "a list";
  if (const auto* text = std::get_if<std::string_view>(&*value)) return fmt::format("'{}'", printable(*text));
  return fmt::format("{:g}", std::get<double>(*value));
}

}  // namespace

bool Keys::holds(std::string_view key, std::string_view text) {
  if (!has(key) || files_.scalar(whole(key)) != gguf::Scalar(text)) return false;
  mark_read(key);
  return true;
}

std::vector<int64_t> Keys::list(std::string_view key) { return files_.integers(mark_read(key)); }

std::vector<uint64_t> Keys::unsigned_list(std::string_view key, size_t length) {
  const std::vector<int64_t> values = list(key);
  if (values.size() != length)
    refuse(key, fmt::format("has {} entries, but must have {}", values.size(), length));
  if (std::ranges::min(values) < 0) refuse(key, "has a negative entry");
  return {values.begin(), values.end()};
}

int Keys::within(std::string_view key, int least, int most) {
  std::vector<int64_t> values = list(key);
  std::erase(values, 0);
  return one_of(key, values, least, most);
}

int Keys::count_in(std::string_view key, std::span<const int> layers, int most) {
  if (!is_list(key) || layers.empty()) return count(key, most);
  const std::vector<int64_t> all = list(key);
  require(layers.back() < std::ssize(all), key, "does not cover every layer");
  std::vector<int64_t> values;
  for (const int layer : layers) values.push_back(all[layer]);
  return one_of(key, values, 1, most);
}

int Keys::one_of(std::string_view key, std::span<const int64_t> values, int least, int most) const {
  const int64_t value = values.empty() ? 0 : values.front();
  if (std::ranges::count(values, value) != std::ssize(values)) refuse(key, "differs from layer to layer");
  if (value < least || value > most)
    refuse(key, fmt::format("is {}, but must be {} to {}", value, least, most));
  return static_cast<int>(value);
}

double Keys::positive(std::string_view key) {
  const double value = files_.number(mark_read(key));
  if (!std::isfinite(value) || value <= 0) refuse(key, fmt::format("is {}, but must be above 0", value));
  return value;
}

double Keys::positive_or(std::string_view key, double unset) {
  return has(key) && files_.number(mark_read(key)) != 0 ? positive(key) : unset;
}

void Keys::refuse_unread() const {
  for (const std::string_view key : files_.keys()) {
    if (key.starts_with(prefix_) && !read_.contains(key)) check_unread(key.substr(prefix_.size()));
    // Such a file has all the usual tensors, but their inputs must be transformed first.
    if (key.starts_with("prism.hadamard.")) {
      throw Error("{}: {} is set, but Strata does not support Hadamard-rotated weights; use another model",
                  files_.path().string(), printable(key));
    }
  }
}

void Keys::check_unread(std::string_view key) const {
  const std::string name(key);
  const auto matches = [&](const char* pattern) { return ::fnmatch(pattern, name.c_str(), 0) == 0; };
  if (std::ranges::any_of(kInertKeys, matches)) return;

  const std::optional<gguf::Scalar> value = files_.scalar(whole(key));
  const NeutralValues* neutral = std::ranges::find(kNeutralValues, key, &NeutralValues::key);
  if (neutral != std::end(kNeutralValues)) {
    require(value && std::ranges::count(neutral->values, value) > 0, key,
            fmt::format("is {}, but Strata does not support {}", quoted(value), neutral->lacking));
  } else {
    require(
        value == gguf::Scalar(0.0), key,
        fmt::format("is {}, but Strata does not support that key, and ignoring it could change the answers",
                    quoted(value)));
  }
}

void Keys::refuse(std::string_view key, std::string_view problem) const {
  throw Error("{}: {} {}; use another conversion of the model", files_.path().string(), printable(whole(key)),
              problem);
}

}  // namespace strata::model
