#include "tests/support/tiny_model.h"

#include <algorithm>
#include <cmath>

#include "engine/base/error.h"
#include "tests/support/random.h"

namespace strata::test {
namespace {

constexpr std::string_view kTags[] = {"<|endoftext|>", "<|im_start|>",    "<|im_end|>",
                                      "<think>",       "</think>",        "<tool_call>",
                                      "</tool_call>",  "<tool_response>", "</tool_response>"};
constexpr int kFixedTokens = 256 + std::size(kTags);

constexpr const char* kChatMl =
    "{% for message in messages %}{{ '<|im_start|>' + message['role'] + '\\n' + message['content'] + "
    "'<|im_end|>\\n' }}{% endfor %}{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}";

// Byte-level BPE writes each byte as a visible character.
std::string spell(std::string_view bytes) {
  std::string spelling;
  for (const uint8_t byte : bytes) {
    const int point = byte <= 32                   ? 256 + byte
                      : byte >= 127 && byte <= 160 ? 162 + byte
                      : byte == 173                ? 323
                                                   : byte;
    if (point >= 128) spelling += static_cast<char>(0xC0 | point >> 6);
    spelling += static_cast<char>(point >= 128 ? 0x80 | (point & 63) : point);
  }
  return spelling;
}

// `words` follow the bytes and the tags.
void add_tokenizer(ModelFile& file, const ModelSpec& spec, const std::vector<std::string>& words) {
  std::vector<std::string> tokens;
  std::vector<int32_t> types(kFixedTokens + words.size(), 1);
  tokens.reserve(types.size());
  for (int byte = 0; byte < 256; ++byte) tokens.push_back(spell(std::string(1, static_cast<char>(byte))));
  for (const std::string_view tag : kTags) {
    types[tokens.size()] = tag.starts_with("<|") ? 3 : 4;
    tokens.emplace_back(tag);
  }
  for (const std::string& word : words) tokens.push_back(spell(word));
  if (spec.images) {
    constexpr std::string_view kImageTags[] = {"<|vision_start|>", "<|image_pad|>", "<|vision_end|>"};
    std::ranges::copy(kImageTags, tokens.end() - 3);
    std::fill(types.end() - 3, types.end(), 3);
    file.keys[spec.architecture + ".rope.dimension_sections"] = std::vector<int32_t>{11, 11, 10, 0};
  }
  file.keys["tokenizer.ggml.model"] = "gpt2";
  file.keys["tokenizer.ggml.pre"] =
      spec.architecture == "qwen4exp" || spec.architecture.starts_with("qwen35") ? "qwen35" : "qwen2";
  file.keys["tokenizer.ggml.tokens"] = tokens;
  file.keys["tokenizer.ggml.token_type"] = types;
  file.keys["tokenizer.ggml.merges"] = std::vector<std::string>{};
  file.keys["tokenizer.ggml.eos_token_id"] = uint32_t{kEndOfTurn};
  file.keys["tokenizer.chat_template"] = spec.chat_template.empty() ? kChatMl : spec.chat_template;
}

// Each tensor has a seed of its own, so that one's format or shape changes no other.
class Builder {
 public:
  explicit Builder(const ModelSpec& spec)
      : spec_(spec),
        dense_(is_dense(spec.architecture)),
        qwen_(spec.architecture.starts_with("qwen")),
        gpt_oss_(spec.architecture == "gpt-oss"),
        gemma_(spec.architecture == "gemma4"),
        granite_(spec.architecture == "granitemoe"),
        streams_(spec.architecture == "qwen4exp"),
        hybrid_(is_hybrid(spec.architecture)),
        head_size_(spec.head_size > 0 ? spec.head_size
                   : hybrid_          ? 256
                   : qwen_ || gemma_  ? 128
                                      : 64),
        wide_(spec.streams * spec.width) {}

  ModelFile build() && {
    file_.keys["general.architecture"] = spec_.architecture;
    file_.keys["general.name"] = "tiny-" + spec_.architecture;
    common_keys();
    matrix("token_embd", {spec_.width, spec_.vocabulary},
           spec_.tied_output ? 2
           : gemma_          ? 1
                             : std::sqrt(static_cast<float>(spec_.width)));
    if (!spec_.tied_output) matrix("output", {spec_.width, spec_.vocabulary}, streams_ ? 4 : 2);
    input("output_hc", "output_norm", /*injects=*/false);
    for (int index = 0; index < spec_.layers; ++index) {
      const std::string at = fmt::format("blk.{}.", index);
      if (streams_ && index == spec_.ngram_layer) ngrams(at);
      layer(at, hybrid_ && (index + 1) % spec_.attention_interval != 0, /*sliding=*/index % 2 == 0);
    }
    if (spec_.draft_layer) draft_layer(fmt::format("blk.{}.", spec_.layers));
    return std::move(file_);
  }

 private:
  void layer(const std::string& at, bool recurrent, bool sliding = false) {
    input(at + "hc_attn", at + "attn_norm");
    if (recurrent) {
      deltanet(at);
    } else {
      attention(at, sliding);
    }
    input(at + "hc_ffn", at + (hybrid_ || gpt_oss_ ? "post_attention_norm" : "ffn_norm"));
    mixture(at);
    if (!gemma_) return;
    for (const char* name :
         {"post_attention_norm", "pre_ffw_norm_2", "post_ffw_norm", "post_ffw_norm_1", "post_ffw_norm_2"})
      norm(at + name, spec_.width);
    floats(at + "layer_output_scale.weight", {1}, 0.1F, 0.8F);
  }

  void draft_layer(const std::string& at) {
    count("block_count", spec_.layers + 1);
    count("nextn_predict_layers", 1);
    layer(at, /*recurrent=*/false);
    matrix(at + "nextn.eh_proj", {2 * spec_.width, spec_.width});
    norm(at + "nextn.enorm", spec_.width);
    norm(at + "nextn.hnorm", streams_ ? wide_ : spec_.width);
    input(at + "nextn.hc_head", at + "nextn.shared_head_norm", /*injects=*/false);
    if (!spec_.draft_vocabulary) return;
    matrix(at + "nextn.embed_tokens", {spec_.width, spec_.vocabulary});
    matrix(at + "nextn.shared_head_head", {spec_.width, spec_.vocabulary}, streams_ ? 4 : 2);
  }

  void common_keys() {
    count("block_count", spec_.layers);
    count("embedding_length", spec_.width);
    count("context_length", spec_.context);
    count("attention.head_count", spec_.heads);
    count("attention.head_count_kv", spec_.kv_heads);
    count("attention.key_length", head_size_);
    count("attention.value_length", head_size_);
    key("attention.layer_norm_rms_epsilon") = 1e-6F;
    key("rope.freq_base") = 10000.0F;
    if (granite_) {
      key("embedding_scale") = 1.5F;
      key("residual_scale") = 0.75F;
      key("attention.scale") = 0.1F;
      key("logit_scale") = 1.25F;
    }
    if (gpt_oss_ || gemma_) count("attention.sliding_window", spec_.window);
    if (gemma_) {
      count("attention.sliding_window_pattern", 2);
      count("attention.key_length_swa", head_size_ / 2);
      count("attention.value_length_swa", head_size_ / 2);
      key("rope.freq_base_swa") = 1000.0F;
      key("final_logit_softcapping") = 30.0F;
      floats("rope_freqs.weight", {head_size_ / 2}, 0.1F, 2);
    }
    if (!hybrid_) return;
    count("rope.dimension_count", head_size_ / 4);
    count("full_attention_interval", spec_.attention_interval);
    count("ssm.group_count", spec_.key_heads);
    count("ssm.time_step_rank", spec_.value_heads);
    count("ssm.state_size", spec_.state_size);
    count("ssm.inner_size", spec_.value_heads * spec_.state_size);
    count("ssm.conv_kernel", kTaps);
    if (!streams_) return;
    count("hyper_connection.count", spec_.streams);
    count("hyper_connection.low_rank", spec_.stream_rank);
    count("attention.indexer.head_count", spec_.indexer_heads);
    count("attention.indexer.key_length", spec_.indexer_head_size);
    count("attention.indexer.top_k", spec_.indexer_budget);
    std::vector<int32_t> ratios(spec_.layers);
    for (int n = spec_.attention_interval; n <= spec_.layers; n += spec_.attention_interval)
      ratios[n - 1] = spec_.block_tokens;
    if (spec_.draft_layer) ratios.push_back(spec_.dense_draft_layer ? 0 : spec_.block_tokens);
    key("attention.compress_ratios") = ratios;
  }

  void input(const std::string& connection, const std::string& norm_name, bool injects = true) {
    if (!streams_) return norm(norm_name, spec_.width);
    norm(connection + "_norm", wide_);
    matrix(connection + "_down", {wide_, spec_.stream_rank}, 4);
    matrix(connection + "_up", {spec_.stream_rank, wide_}, 2);
    if (injects) matrix(connection + "_inject", {wide_, spec_.streams}, 4);
  }

  void attention(const std::string& at, bool sliding) {
    const int size = gemma_ && sliding ? head_size_ / 2 : head_size_;
    matrix(at + "attn_q", {spec_.width, (hybrid_ ? 2 : 1) * spec_.heads * size});
    matrix(at + "attn_k", {spec_.width, spec_.kv_heads * size});
    if (!gemma_ || sliding) matrix(at + "attn_v", {spec_.width, spec_.kv_heads * size});
    matrix(at + "attn_output", {spec_.heads * size, spec_.width}, 2);
    if (granite_ || gpt_oss_) {
      floats(at + "attn_q.bias", {spec_.heads * size}, 0.5F, 0);
      for (const char* name : {"attn_k.bias", "attn_v.bias"})
        floats(at + name, {spec_.kv_heads * size}, 0.5F, 0);
      floats(at + "attn_output.bias", {spec_.width}, 0.5F, 0);
    }
    if (gpt_oss_) floats(at + "attn_sinks.weight", {spec_.heads}, 1, 1);
    if (!qwen_ && !gemma_) return;
    // Nothing else scales Gemma's scores.
    const float query_gain = gemma_ ? 1 / std::sqrt(static_cast<float>(size)) : 1;
    floats(at + "attn_q_norm.weight", {size}, 0.1F * query_gain, query_gain);
    norm(at + "attn_k_norm", size);
    if (!streams_) return;
    matrix(at + "indexer.q_proj", {spec_.width, spec_.indexer_heads * spec_.indexer_head_size});
    matrix(at + "indexer.k_proj", {spec_.width, spec_.indexer_head_size});
    norm(at + "indexer.q_norm", spec_.indexer_head_size);
    norm(at + "indexer.k_norm", spec_.indexer_head_size);
  }

  void deltanet(const std::string& at) {
    const int values = spec_.value_heads * spec_.state_size;
    const int channels = 2 * spec_.key_heads * spec_.state_size + values;
    matrix(at + "attn_qkv", {spec_.width, channels});
    matrix(at + "attn_gate", {spec_.width, values});
    if (spec_.architecture == "qwen3next") {
      matrix(at + "ssm_ba", {spec_.width, 2 * spec_.value_heads});
    } else {
      matrix(at + "ssm_alpha", {spec_.width, spec_.value_heads});
      matrix(at + "ssm_beta", {spec_.width, spec_.value_heads});
    }
    matrix(at + "ssm_out", {values, spec_.width});
    floats(at + "ssm_conv1d.weight", {kTaps, channels}, 0.5F, 0);
    floats(at + "ssm_a", {spec_.value_heads}, 0.05F, -0.2F);
    floats(at + "ssm_dt.bias", {spec_.value_heads}, 0.5F, 0);
    norm(at + "ssm_norm", spec_.state_size);
  }

  void mixture(const std::string& at) {
    const auto network = [&](const char* ending, int inner, int experts) {
      matrix(at + "ffn_gate" + ending, {spec_.width, inner, experts});
      matrix(at + "ffn_up" + ending, {spec_.width, inner, experts});
      matrix(at + "ffn_down" + ending, {inner, spec_.width, experts});
    };
    count(dense_ || granite_ ? "feed_forward_length" : "expert_feed_forward_length", spec_.expert_width);
    if (dense_) return network("", spec_.expert_width, 1);
    count("expert_count", spec_.experts);
    count("expert_used_count", spec_.experts_used);
    matrix(at + "ffn_gate_inp", {spec_.width, spec_.experts}, 1.5F);
    network("_exps", spec_.expert_width, spec_.experts);
    if (gpt_oss_) {
      floats(at + "ffn_gate_inp.bias", {spec_.experts}, 0.5F, 0);
      for (const char* name : {"ffn_gate_exps.bias", "ffn_up_exps.bias"})
        floats(at + name, {spec_.expert_width, spec_.experts}, 0.5F, 0);
      floats(at + "ffn_down_exps.bias", {spec_.width, spec_.experts}, 0.5F, 0);
    }
    if (gemma_) {
      count("feed_forward_length", spec_.shared_width);
      network("", spec_.shared_width, 1);
      floats(at + "ffn_gate_inp.scale", {spec_.width}, 1, std::sqrt(static_cast<float>(spec_.width)));
      floats(at + "ffn_down_exps.scale", {spec_.experts}, 0.1F, 1);
    }
    if (!hybrid_) return;
    count("expert_shared_feed_forward_length", spec_.shared_width);
    matrix(at + "ffn_gate_inp_shexp", {spec_.width});
    network("_shexp", spec_.shared_width, 1);
  }

  void ngrams(const std::string& at) {
    std::vector<uint64_t> sizes;
    std::vector<uint64_t> offsets;
    int rows = 0;
    for (int head = 0; head < 2 * spec_.ngram_heads; ++head) {
      offsets.push_back(rows);
      sizes.push_back(101 + 2 * head);
      rows += static_cast<int>(sizes.back());
    }
    key("ple.layers") = std::vector<int32_t>{spec_.ngram_layer};
    count("ple.ngram_size", 3);
    count("ple.heads_per_ngram", spec_.ngram_heads);
    count("ple.conv_kernel", kTaps);
    count("ple.eos_token_id", kEndOfText);
    count("embedding_length_per_layer_input", spec_.ngram_row_width);
    key("ple.layer_multipliers") = std::vector<uint64_t>{23703573157769, 20109073645365, 8052911324071};
    key("ple.head_vocab_sizes") = sizes;
    key("ple.head_offsets") = offsets;

    const int width = 2 * spec_.ngram_heads * spec_.ngram_row_width;
    matrix("per_layer_token_embd", {spec_.ngram_row_width, rows},
           std::sqrt(static_cast<float>(spec_.ngram_row_width)));
    matrix(at + "ple_key", {width, wide_});
    matrix(at + "ple_value", {width, spec_.width});
    for (const char* name : {"ple_norm_key", "ple_norm_query", "ple_norm_conv"}) norm(at + name, wide_);
    floats(at + "ple_conv1d.weight", {kTaps, wide_}, 0.5F, 0);
  }

  ModelFile::Value& key(const char* name) { return file_.keys[spec_.architecture + "." + name]; }
  void count(const char* name, int value) { key(name) = static_cast<uint32_t>(value); }
  void norm(const std::string& name, int length) { floats(name + ".weight", {length}, 0.1F, 1); }

  // It makes a vector `gain` times as large.
  void matrix(const std::string& stem, std::vector<int> shape, float gain = 1) {
    const std::string name = stem + ".weight";
    Format format = spec_.format_of(name);
    if (shape[0] % block_size(format).values != 0) format = Format::Q8_0;
    if (shape.size() == 3 && shape[2] == 1) shape.pop_back();
    const float deviation = gain / std::sqrt(static_cast<float>(shape[0]));
    file_.tensors[name] = {
        format, {shape.begin(), shape.end()}, random_for(name).weights(format, values_in(shape), deviation)};
  }

  void floats(const std::string& name, const std::vector<int>& shape, float deviation, float mean) {
    file_.tensors[name] = {
        Format::F32,
        {shape.begin(), shape.end()},
        encode_floats(Format::F32, random_for(name).floats(values_in(shape), deviation, mean))};
  }

  static size_t values_in(const std::vector<int>& shape) {
    size_t values = 1;
    for (const int length : shape) values *= length;
    return values;
  }

  [[nodiscard]] Random random_for(std::string_view name) const {
    uint64_t seed = spec_.seed;
    for (const uint8_t letter : name) seed = sampling::scramble(seed) + letter;
    return Random(seed);
  }

  static constexpr int kTaps = 4;

  const ModelSpec& spec_;
  bool dense_;
  bool qwen_;
  bool gpt_oss_;
  bool gemma_;
  bool granite_;
  bool streams_;
  bool hybrid_;
  int head_size_;
  int wide_;
  ModelFile file_;
};

bool names(std::string_view tensor, std::string_view part) {
  return tensor.find(part) != std::string_view::npos;
}

// The logit that leaves other tokens no chance at any usual temperature.
constexpr float kCertainLogit = 60;

// An output matrix that gives `choices[i]` a logit of `logits[i]` after a token with a one in column i.
std::vector<uint8_t> scripted_output(const ModelSpec& spec, const std::vector<Token>& choices,
                                     const std::vector<float>& logits) {
  const size_t width = spec.width;
  std::vector<float> output(spec.vocabulary * width);
  // The norm turns the one into sqrt(width).
  for (size_t column = 0; column < choices.size(); ++column)
    output[choices[column] * width + column] = logits[column] / std::sqrt(static_cast<float>(width));
  return encode_floats(Format::F16, output);
}

// The join passes the token's embedding on and drops the state.
void script_draft_layer(ModelFile& file, const ModelSpec& spec, std::vector<Token> choices,
                        std::string_view layer_drafts) {
  if (layer_drafts.find_first_not_of("rwu") != std::string_view::npos)
    throw Error("drafts are the letters r, w and u, not {}", layer_drafts);
  const size_t width = spec.width;
  std::vector<float> join(width * 2 * width);
  for (size_t row = 0; row < width; ++row) join[row * 2 * width + row] = 1;
  file.tensors.at("blk.1.nextn.eh_proj.weight").bytes = encode_floats(Format::F16, join);
  file.tensors.at("blk.1.nextn.shared_head_norm.weight").bytes =
      encode_floats(Format::F32, std::vector(width, 1.0F));

  std::vector<float> logits(choices.size(), kCertainLogit);
  for (size_t i = 0; i < choices.size(); ++i) {
    if (layer_drafts[i % layer_drafts.size()] == 'w') choices[i] = '?';
    if (layer_drafts[i % layer_drafts.size()] == 'u')
      logits[i] = std::log(0.3F / 0.7F * static_cast<float>(spec.vocabulary - 1));
  }
  TensorData& output = file.tensors["blk.1.nextn.shared_head_head.weight"] = file.tensors.at("output.weight");
  output.bytes = scripted_output(spec, choices, logits);
}

}  // namespace

FormatChoice all_matrices(Format format) {
  return [format](std::string_view tensor) { return names(tensor, "ffn_gate_inp") ? Format::F32 : format; };
}

FormatChoice only_experts(Format gate_and_up, Format down) {
  return [=](std::string_view tensor) {
    if (names(tensor, "ffn_gate_inp")) return Format::F32;
    if (!names(tensor, ".ffn_") || names(tensor, "shexp")) return Format::F16;
    return names(tensor, "ffn_down") ? down : gate_and_up;
  };
}

bool is_hybrid(std::string_view architecture) {
  return architecture == "qwen4exp" || architecture.starts_with("qwen35") || architecture == "qwen3next";
}

bool is_dense(std::string_view architecture) {
  return architecture == "llama" || architecture == "qwen3" || architecture == "qwen35";
}

ModelFile make_model(const ModelSpec& spec) {
  if (std::ranges::count(kArchitectures, spec.architecture) == 0) {
    throw Error("there is no test model of the architecture {}", spec.architecture);
  }
  ModelSpec sized = spec;
  if (spec.images) sized.width = 64;
  ModelFile file = Builder(sized).build();
  std::vector<std::string> words(spec.vocabulary - kFixedTokens);
  for (size_t i = 0; i < words.size(); ++i)
    words[i] = {static_cast<char>('a' + i / 26 % 26), static_cast<char>('a' + i % 26)};
  add_tokenizer(file, spec, words);
  return file;
}

ModelFile take_draft_layer(ModelFile& model) {
  const std::string prefix = std::get<std::string>(model.keys.at("general.architecture")) + ".";
  ModelFile draft{.keys = model.keys};
  if (model.keys.erase(prefix + "nextn_predict_layers") == 0) throw Error("the model has no draft layer");
  draft.keys[prefix + "nextn_shared_target_tensors"] = true;
  const std::string block =
      fmt::format("blk.{}.", --std::get<uint32_t>(model.keys.at(prefix + "block_count")));
  for (const auto& [name, tensor] : model.tensors) {
    if (name.starts_with(block)) draft.tensors[name] = tensor;
  }
  std::erase_if(model.tensors, [&](const auto& entry) { return draft.tensors.contains(entry.first); });
  return draft;
}

// The layer adds nothing, so the logits are the output matrix times the last token's embedding. That has
// a one in column i + 1 for piece i, and in column 0 for any other token.
ModelFile make_scripted_model(const std::vector<std::string>& pieces, const std::string& chat_template,
                              std::string_view layer_drafts, bool images) {
  std::vector<Token> script;
  std::vector<std::string> words;
  for (const std::string& piece : pieces) {
    const auto tag = static_cast<Token>(256 + (std::ranges::find(kTags, piece) - kTags));
    const bool is_new_tag = tag < kFixedTokens && std::ranges::count(script, tag) == 0;
    script.push_back(is_new_tag ? tag : kFixedTokens + static_cast<Token>(words.size()));
    if (!is_new_tag) words.push_back(piece);
  }
  if (images) words.resize(words.size() + 3);

  const ModelSpec spec{.architecture = layer_drafts.empty() && !images ? "llama" : "qwen35moe",
                       .layers = 1,
                       .width = round_up(static_cast<int>(script.size()) + 1, 64),
                       .vocabulary = kFixedTokens + static_cast<int>(words.size()),
                       .heads = 1,
                       .kv_heads = 1,
                       .attention_interval = 1,
                       .draft_layer = !layer_drafts.empty(),
                       .images = images,
                       .chat_template = chat_template};
  ModelFile file = Builder(spec).build();
  add_tokenizer(file, spec, words);
  for (auto& [name, tensor] : file.tensors) {
    if (names(name, "attn_output") || names(name, "ffn_down")) std::ranges::fill(tensor.bytes, 0);
  }

  const size_t width = spec.width;
  std::vector<float> embedding(spec.vocabulary * width);
  for (Token token = 0; token < spec.vocabulary; ++token) {
    const size_t place = std::ranges::find(script, token) - script.begin();
    embedding[token * width + (place < script.size() ? place + 1 : 0)] = 1;
  }
  script.push_back(kEndOfTurn);
  file.tensors.at("token_embd.weight").bytes = encode_floats(Format::F16, embedding);
  file.tensors.at("output.weight").bytes =
      scripted_output(spec, script, std::vector(script.size(), kCertainLogit));
  if (spec.draft_layer) script_draft_layer(file, spec, script, layer_drafts);
  return file;
}

text::Tokenizer byte_tokenizer(const std::vector<std::string>& pieces) {
  const TemporaryFolder folder;
  return text::Tokenizer(gguf::Files(make_scripted_model(pieces).write(folder / "model.gguf")));
}

}  // namespace strata::test
