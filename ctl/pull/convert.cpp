#include "ctl/pull/convert.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "ctl/pull/download.h"
#include "ctl/pull/safetensors.h"
#include "ctl/terminal.h"
#include "engine/json/reader.h"
#include "kernels/cpu/kernels.h"

namespace strata::ctl {
namespace {

constexpr uint32_t kFileTypeQ8_0 = 7;
constexpr int64_t kMaxDimension = 1 << 22;

// Names what config.json asks for that the `llama` layout cannot express, if anything.
std::string unsupported_feature(const json::Value& config) {
  if (const std::string_view type = config["model_type"].text_or("unnamed"); type != "llama") {
    return fmt::format("its architecture is {}, and only llama is supported", type);
  }
  for (const json::Value& rope : {config["rope_scaling"], config["rope_parameters"]}) {
    const std::string_view type = rope["rope_type"].text_or(rope["type"].text_or("default"));
    if (type != "default") return fmt::format("it uses {} RoPE scaling", type);
  }
  if (const std::string_view activation = config["hidden_act"].text_or("silu"); activation != "silu") {
    return fmt::format("its activation is {}, not silu", activation);
  }
  for (const std::string_view key : {"attention_bias", "mlp_bias"}) {
    if (config[key].flag_or(false)) return fmt::format("it sets {}", key);
  }
  return config["quantization_config"] ? "it is quantised already" : "";
}

LlamaConfig read_config(const Repository& repository) {
  const json::Document document(download_text(repository, "config.json"), "config.json");
  const json::Value root = document.root();
  if (const std::string reason = unsupported_feature(root); !reason.empty()) {
    throw Error("cannot convert {}: {}; pull a GGUF upload of the model", repository.name(), reason);
  }
  const auto count = [&](std::string_view key) {
    return static_cast<uint32_t>(root[key].integer(1, kMaxDimension));
  };
  LlamaConfig config{};
  config.layers = count("num_hidden_layers");
  config.width = count("hidden_size");
  config.feed_forward = count("intermediate_size");
  config.heads = count("num_attention_heads");
  config.kv_heads = root["num_key_value_heads"] ? count("num_key_value_heads") : config.heads;
  config.head_width = root["head_dim"] ? count("head_dim") : config.width / config.heads;
  config.vocabulary = count("vocab_size");
  config.context = count("max_position_embeddings");
  config.norm_epsilon = static_cast<float>(root["rms_norm_eps"].number_or(1e-6));
  config.rope_base = static_cast<float>(
      root["rope_theta"].number_or(root["rope_parameters"]["rope_theta"].number_or(10000)));
  config.tied_output = root["tie_word_embeddings"].flag_or(false);
  config.eos_id =
      root["eos_token_id"].is_number() ? root["eos_token_id"].integer(0, config.vocabulary - 1) : 0;
  for (const uint32_t length : {config.width, config.feed_forward, config.head_width}) {
    if (length == 0 || length % kGroupValues != 0) {
      throw Error("cannot convert {}: it has a dimension of {}, which is no multiple of {}",
                  repository.name(), length, kGroupValues);
    }
  }
  return config;
}

std::vector<HubFile> find_weights(const Repository& repository) {
  constexpr std::string_view kIndex = "model.safetensors.index.json";
  if (!repository.has(kIndex)) return {repository.file("model.safetensors")};
  const json::Document index(download_text(repository, kIndex), kIndex);
  std::set<std::string_view> paths;
  std::vector<HubFile> files;
  for (const auto& [tensor, path] : index.root()["weight_map"].members()) {
    if (paths.insert(path.text()).second) files.push_back(repository.file(path.text()));
  }
  return files;
}

void write_shape(gguf::Writer& out, const LlamaConfig& config) {
  out.set("llama.block_count", config.layers);
  out.set("llama.context_length", config.context);
  out.set("llama.vocab_size", config.vocabulary);
  out.set("llama.embedding_length", config.width);
  out.set("llama.feed_forward_length", config.feed_forward);
  out.set("llama.attention.head_count", config.heads);
  out.set("llama.attention.head_count_kv", config.kv_heads);
  out.set("llama.attention.key_length", config.head_width);
  out.set("llama.attention.value_length", config.head_width);
  out.set("llama.attention.layer_norm_rms_epsilon", config.norm_epsilon);
  out.set("llama.rope.dimension_count", config.head_width);
  out.set("llama.rope.freq_base", config.rope_base);
}

// One tensor of the GGUF file, and where it comes from.
struct Mapping {
  std::string name;
  const Checkpoint::Tensor* source;
  uint32_t rotary_width;  // The rows in a head, for queries and keys; else 0.

  [[nodiscard]] Format format() const { return source->shape.size() == 1 ? Format::F32 : Format::Q8_0; }
  [[nodiscard]] uint64_t rows() const { return source->shape.size() == 1 ? 1 : source->shape[1]; }

  // transformers rotates row i of a head with row i + width / 2; GGUF's `llama` rotates adjacent rows.
  [[nodiscard]] uint64_t source_row(uint64_t row) const {
    if (rotary_width == 0) return row;
    const uint64_t within = row % rotary_width;
    return row - within + within / 2 + within % 2 * (rotary_width / 2);
  }
};

std::vector<Mapping> map_tensors(const Checkpoint& checkpoint, const LlamaConfig& config) {
  std::vector<Mapping> mappings;
  const auto map = [&](const std::string& name, const std::string& source, const std::vector<uint64_t>& shape,
                       uint32_t rotary_width = 0) {
    mappings.push_back({name + ".weight", &checkpoint.tensor(source + ".weight", shape), rotary_width});
  };
  const uint64_t width = config.width;
  const uint64_t query_width = uint64_t{config.heads} * config.head_width;
  const uint64_t kv_width = uint64_t{config.kv_heads} * config.head_width;
  map("token_embd", "model.embed_tokens", {width, config.vocabulary});
  for (uint32_t layer = 0; layer < config.layers; ++layer) {
    const std::string to = fmt::format("blk.{}.", layer), from = fmt::format("model.layers.{}.", layer);
    map(to + "attn_norm", from + "input_layernorm", {width});
    map(to + "attn_q", from + "self_attn.q_proj", {width, query_width}, config.head_width);
    map(to + "attn_k", from + "self_attn.k_proj", {width, kv_width}, config.head_width);
    map(to + "attn_v", from + "self_attn.v_proj", {width, kv_width});
    map(to + "attn_output", from + "self_attn.o_proj", {query_width, width});
    map(to + "ffn_norm", from + "post_attention_layernorm", {width});
    map(to + "ffn_gate", from + "mlp.gate_proj", {width, config.feed_forward});
    map(to + "ffn_up", from + "mlp.up_proj", {width, config.feed_forward});
    map(to + "ffn_down", from + "mlp.down_proj", {config.feed_forward, width});
  }
  map("output_norm", "model.norm", {width});
  if (!config.tied_output) map("output", "lm_head", {width, config.vocabulary});
  return mappings;
}

// Each block is an F16 scale and 32 signed bytes, the largest of which is 127 or -127.
void quantize_q8_0(std::span<const float> values, uint8_t* out) {
  for (; !values.empty(); values = values.subspan(kGroupValues)) {
    const std::span<const float> block = values.first(kGroupValues);
    float largest = 0;
    for (const float value : block) largest = std::max(largest, std::abs(value));
    const float scale = largest / 127;
    const float inverse = std::isnormal(scale) ? 1 / scale : 0;
    const uint16_t half = cpu::float_to_half(scale);
    *out++ = half & 0xFF;
    *out++ = half >> 8;
    for (const float value : block) *out++ = static_cast<uint8_t>(std::lround(value * inverse));
  }
}

void write_rows(gguf::Writer& out, const Mapping& mapping) {
  constexpr float kLargestWeight = 65504.0F * 127;
  std::vector<float> values(mapping.source->shape[0]);
  const size_t row_bytes = bytes_of(mapping.format(), values.size());
  std::vector<uint8_t> bytes(mapping.rows() * row_bytes);
  for (uint64_t row = 0; row < mapping.rows(); ++row) {
    mapping.source->read_row(mapping.source_row(row), values);
    if (!std::ranges::all_of(values, [](float value) { return std::abs(value) <= kLargestWeight; })) {
      throw Error("the checkpoint is damaged: {} holds a huge or undefined value", mapping.source->name);
    }
    if (mapping.format() == Format::F32) {
      std::memcpy(&bytes[row * row_bytes], values.data(), row_bytes);
    } else {
      quantize_q8_0(values, &bytes[row * row_bytes]);
    }
  }
  out.write(bytes);
}

}  // namespace

Conversion::Conversion(const Repository& repository)
    : repository_(repository),
      config_(read_config(repository)),
      vocabulary_(repository, config_.vocabulary),
      weights_(find_weights(repository)) {}

void Conversion::run(const std::filesystem::path& output) const {
  const std::filesystem::path folder = output.parent_path();
  std::vector<std::filesystem::path> paths;
  uint64_t output_bytes = 0;
  for (const HubFile& file : weights_) {
    paths.push_back(folder / file.path);
    output_bytes += bytes_of(Format::Q8_0, file.bytes / 2);  // At most: no weight has fewer than two bytes.
  }
  download_files(repository_, weights_, folder, output_bytes);
  write(paths, output);
  for (const std::filesystem::path& path : paths) std::filesystem::remove(path);
}

void Conversion::write(const std::vector<std::filesystem::path>& weights,
                       const std::filesystem::path& output) const {
  const Checkpoint checkpoint(weights);
  const std::vector<Mapping> mappings = map_tensors(checkpoint, config_);

  gguf::Writer out(output);
  out.set("general.architecture", "llama");
  out.set("general.name", std::filesystem::path(repository_.name()).filename().string());
  out.set("general.source.huggingface.repository", repository_.name());
  out.set("general.source.huggingface.revision", repository_.commit());
  out.set("general.file_type", kFileTypeQ8_0);
  out.set("general.quantization_version", uint32_t{2});
  write_shape(out, config_);
  vocabulary_.write(out, config_.eos_id);
  std::vector<uint64_t> ends{0};
  for (const Mapping& mapping : mappings) {
    ends.push_back(ends.back() + out.add_tensor(mapping.name, mapping.format(), mapping.source->shape));
  }

  ProgressBar bar("Converting to Q8_0", ends.back());
  for (size_t index = 0; index < mappings.size(); ++index) {
    write_rows(out, mappings[index]);
    bar.show(ends[index + 1]);
  }
  out.finish();
}

}  // namespace strata::ctl
