#include "engine/model/tensors.h"

#include <unordered_set>

#include "engine/base/error.h"
#include "engine/model/architecture.h"

namespace strata {
namespace {

std::string to_text(const std::vector<uint64_t>& shape) {
  std::string text;
  for (const uint64_t length : shape) text += fmt::format("{}{}", text.empty() ? "[" : ", ", length);
  return text + "]";
}

class Finder {
 public:
  Finder(const gguf::Files& files, const Shape& shape, const uint8_t* image)
      : files_(&files), shape_(shape), architecture_(*find_architecture(shape.architecture)), image_(image) {}

  Tensors find_all(const gguf::Files& draft_files) && {
    found_.embedding = &rows_of("token_embd.weight", {shape_.width, shape_.vocabulary});
    if (shape_.ngrams.length > 0) found_.ngram_table = &ngram_table();
    for (int index = 0; index < shape_.layer_count(); ++index)
      found_.weights.layers.push_back(layer(index, shape_.layers[index]));
    found_.weights.output_input = input("output_hc", "output_norm", /*injects=*/false);
    const char* output = files_->find("output.weight") != nullptr ? "output" : "token_embd";
    found_.weights.output = matrix(output, shape_.width, shape_.vocabulary);
    refuse_unknown_tensors();
    if (shape_.draft) {
      files_ = &draft_files;
      found_.weights.draft = draft_layer(*shape_.draft);
    }
    found_.dense_bytes += kMatrixAlignment;
    return std::move(found_);
  }

 private:
  // The embedding and the output matrix of a separate file are copies of the model's, and stay unread.
  DraftLayer draft_layer(const LayerShape& shape) {
    const std::string at = fmt::format("blk.{}.nextn.", shape_.layer_count());
    if (const std::string name = at + "embed_tokens.weight"; files_->find(name) != nullptr)
      found_.draft_embedding = &rows_of(name, {shape_.width, shape_.vocabulary});
    const bool own_output = files_->find(at + "shared_head_head.weight") != nullptr;
    return {.token_norm = norm(at + "enorm", shape_.width),
            .state_norm = norm(at + "hnorm", shape_.residual_width()),
            .join = matrix(at + "eh_proj", 2 * shape_.width, shape_.width),
            .layer = layer(shape_.layer_count(), shape),
            .output_input = input(at + "hc_head", at + "shared_head_norm", /*injects=*/false),
            .output = own_output ? matrix(at + "shared_head_head", shape_.width, shape_.vocabulary)
                                 : found_.weights.output};
  }

  Layer layer(int index, const LayerShape& shape) {
    const std::string at = fmt::format("blk.{}.", index);
    Layer layer{.index = index, .shape = shape};
    if (layer.shape.ngrams) layer.ngrams = ngram_mixer(at);
    layer.mixer_input = input(at + "hc_attn", at + "attn_norm");
    if (layer.shape.recurrent) {
      layer.deltanet = deltanet(at);
    } else {
      layer.attention = attention(at);
    }
    if (layer.shape.block_tokens > 0) layer.indexer = indexer(at + "indexer.");
    layer.mixture_input = input(at + "hc_ffn", at + std::string(architecture_.mixture_norm));
    layer.mixture = mixture(at);
    found_.experts.push_back(routed_experts(at));
    return layer;
  }

  Input input(const std::string& connection, const std::string& norm_name, bool injects = true) {
    if (!architecture_.hyper_connected) return {.norm = norm(norm_name, shape_.width)};
    const int width = shape_.residual_width();
    return {
        .streams = {.norm = norm(connection + "_norm", width),
                    .down = matrix(connection + "_down", width, shape_.stream_rank),
                    .up = matrix(connection + "_up", shape_.stream_rank, width),
                    .inject = injects ? matrix(connection + "_inject", width, shape_.streams) : Matrix{}}};
  }

  Attention attention(const std::string& at) {
    const AttentionShape& shape = shape_.attention;
    Attention weights{.query = matrix(at + "attn_q", shape_.width, shape.query_width()),
                      .key = matrix(at + "attn_k", shape_.width, shape.kv_width()),
                      .value = matrix(at + "attn_v", shape_.width, shape.kv_width()),
                      .output = matrix(at + "attn_output", shape.width(), shape_.width)};
    if (architecture_.normed_heads) {
      weights.query_norm = norm(at + "attn_q_norm", shape.head_size);
      weights.key_norm = norm(at + "attn_k_norm", shape.head_size);
    }
    return weights;
  }

  Indexer indexer(const std::string& at) {
    const IndexerShape& shape = shape_.indexer;
    return {.query = matrix(at + "q_proj", shape_.width, shape.heads * shape.head_size),
            .key = matrix(at + "k_proj", shape_.width, shape.head_size),
            .query_norm = norm(at + "q_norm", shape.head_size),
            .key_norm = norm(at + "k_norm", shape.head_size)};
  }

  DeltaNet deltanet(const std::string& at) {
    const DeltaNetShape& shape = shape_.deltanet;
    return {.qkv = matrix(at + "attn_qkv", shape_.width, shape.qkv_width()),
            .gate = matrix(at + "attn_gate", shape_.width, shape.value_width()),
            .alpha = matrix(at + "ssm_alpha", shape_.width, shape.value_heads),
            .beta = matrix(at + "ssm_beta", shape_.width, shape.value_heads),
            .output = matrix(at + "ssm_out", shape.value_width(), shape_.width),
            .conv = floats(at + "ssm_conv1d.weight", shape.conv_taps, shape.qkv_width()),
            .decay = floats(at + "ssm_a", shape.value_heads),
            .dt_bias = floats(at + "ssm_dt.bias", shape.value_heads),
            .norm = norm(at + "ssm_norm", shape.head_size)};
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
    Mixture weights;
    if (architecture_.routed)
      weights.router = matrix(at + "ffn_gate_inp", shape_.width, shape_.mixture.experts);
    if (const int inner = shape_.mixture.shared_width; inner > 0) {
      weights.shared = {.gate = matrix(at + "ffn_gate_shexp", shape_.width, inner),
                        .up = matrix(at + "ffn_up_shexp", shape_.width, inner),
                        .down = matrix(at + "ffn_down_shexp", inner, shape_.width)};
      weights.shared_router = matrix(at + "ffn_gate_inp_shexp", shape_.width, 1);
    }
    return weights;
  }

  ExpertTensors routed_experts(const std::string& at) {
    const std::string ending = architecture_.routed ? "_exps.weight" : ".weight";
    const int width = shape_.width;
    const int inner = shape_.mixture.width;
    ExpertTensors experts{.files = files_,
                          .gate = &rows_of(at + "ffn_gate" + ending, {width, inner, shape_.mixture.experts}),
                          .up = &rows_of(at + "ffn_up" + ending, {width, inner, shape_.mixture.experts}),
                          .down = &rows_of(at + "ffn_down" + ending, {inner, width, shape_.mixture.experts})};
    const Expert shapes{.gate = {nullptr, experts.gate->format, width, inner},
                        .up = {nullptr, experts.up->format, width, inner},
                        .down = {nullptr, experts.down->format, inner, width}};
    const size_t up_offset = round_up(shapes.gate.bytes(), kMatrixAlignment);
    const size_t down_offset = round_up(up_offset + shapes.up.bytes(), kMatrixAlignment);
    const size_t bytes = round_up(down_offset + shapes.down.bytes(), kMatrixAlignment);
    if (bytes > INT32_MAX) refuse(experts.gate->name, "belongs to experts of over 2 GiB each");
    experts.layout = {shapes, static_cast<uint32_t>(up_offset), static_cast<uint32_t>(down_offset),
                      static_cast<uint32_t>(bytes)};
    experts.stored_bytes = round_up<uint64_t>(bytes * shape_.mixture.experts, 4096);
    return experts;
  }

  const gguf::Tensor& ngram_table() {
    const NgramShape& ngrams = shape_.ngrams;
    uint64_t rows = 0;
    for (int head = 0; head < ngrams.heads(); ++head) {
      rows = std::max(rows, ngrams.head_offsets[head] + ngrams.head_sizes[head]);
    }
    const gguf::Tensor& table = named("per_layer_token_embd.weight");
    if (table.shape.size() != 2 || table.shape[0] != static_cast<uint64_t>(ngrams.row_width) ||
        table.shape[1] < rows) {
      refuse(table.name, fmt::format("has the shape {}, but the metadata asks for at least {} rows of {}",
                                     to_text(table.shape), rows, ngrams.row_width));
    }
    return table;
  }

  Matrix matrix(const std::string& name, int columns, int rows) {
    const gguf::Tensor& tensor = rows_of(name + ".weight", {columns, rows});
    return {place(tensor, 0), tensor.format, columns, rows};
  }

  const float* norm(const std::string& name, int length) { return floats(name + ".weight", length); }

  const float* floats(const std::string& name, int columns, int rows = 1) {
    return reinterpret_cast<const float*>(
        place(shaped(name, {columns, rows}), static_cast<size_t>(columns) * rows));
  }

  const uint8_t* place(const gguf::Tensor& tensor, size_t floats) {
    const uint64_t offset = found_.dense_bytes;
    found_.dense.push_back({files_, &tensor, offset, floats});
    found_.dense_bytes += round_up(floats > 0 ? floats * sizeof(float) : tensor.bytes, kMatrixAlignment);
    return image_ != nullptr ? image_ + offset : nullptr;
  }

  // A tensor whose rows go to the kernels as they are stored.
  const gguf::Tensor& rows_of(const std::string& name, std::initializer_list<int> lengths) {
    const gguf::Tensor& tensor = shaped(name, lengths);
    if (tensor.shape[0] % kGroupValues != 0) {
      refuse(name, fmt::format("has rows of {} values, but Strata needs a multiple of {}", tensor.shape[0],
                               kGroupValues));
    }
    return tensor;
  }

  const gguf::Tensor& shaped(const std::string& name, std::initializer_list<int> lengths) {
    const auto without_ones = [](std::vector<uint64_t> shape) {
      while (shape.size() > 1 && shape.back() == 1) shape.pop_back();
      return shape;
    };
    const gguf::Tensor& tensor = named(name);
    if (const auto wanted = without_ones({lengths.begin(), lengths.end()}); tensor.shape != wanted) {
      refuse(name, fmt::format("has the shape {}, but the metadata asks for {}", to_text(tensor.shape),
                               to_text(wanted)));
    }
    return tensor;
  }

  const gguf::Tensor& named(const std::string& name) {
    const gguf::Tensor* tensor = files_->find(name);
    if (tensor == nullptr) refuse(name, "is missing");
    known_.insert(tensor);
    return *tensor;
  }

  // Leaving out a bias or a table of RoPE factors would give wrong answers without a word.
  void refuse_unknown_tensors() const {
    const auto blocks = files_->integer(shape_.architecture + ".block_count");
    for (const gguf::Tensor& tensor : files_->tensors()) {
      bool known = known_.contains(&tensor);
      for (int64_t draft = shape_.layer_count(); draft < blocks && !known; ++draft) {
        known = tensor.name.starts_with(fmt::format("blk.{}.", draft));
      }
      if (!known)
        refuse(tensor.name, fmt::format("is not part of {} as Strata runs it", shape_.architecture));
    }
  }

  [[noreturn]] void refuse(std::string_view name, std::string_view problem) const {
    throw Error("{}: the tensor {} {}; use another conversion of the model", files_->path().string(), name,
                problem);
  }

  const gguf::Files* files_;  // those being searched: the model's, and then the draft layer's
  const Shape& shape_;
  const Architecture& architecture_;
  const uint8_t* image_;
  Tensors found_;
  std::unordered_set<const gguf::Tensor*> known_;
};

}  // namespace

Tensors find_tensors(const gguf::Files& files, const gguf::Files& draft_files, const Shape& shape,
                     const uint8_t* image) {
  return Finder(files, shape, image).find_all(draft_files);
}

}  // namespace strata
