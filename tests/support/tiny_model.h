// Tiny models with seeded weights, laid out like real files, with a tokenizer and a chat template.
//
//   ModelFile file = make_model({.architecture = "qwen35moe", .format_of = all_matrices(Format::Q4_K)});
//   file.tensors.erase("blk.0.ssm_a");  // or alter file.keys, to test bad input
//   const gguf::Files files(file.write(folder / "model.gguf"));
//
// The tokens are the 256 bytes, then <|endoftext|>, <|im_start|>, <|im_end|>, <think>, </think>,
// <tool_call>, </tool_call>, <tool_response> and </tool_response>, then pairs of letters without merges.
#pragma once

#include <functional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/tokenizer/tokenizer.h"
#include "kernels/sampling.h"
#include "tests/support/model_file.h"

namespace strata::test {

inline constexpr const char* kArchitectures[] = {"qwen4exp", "qwen35moe", "qwen35", "qwen3next",  "qwen3moe",
                                                 "qwen3",    "gpt-oss",   "gemma4", "granitemoe", "llama"};
inline constexpr Token kEndOfText = 256;
inline constexpr Token kEndOfTurn = 258;

// The format of a matrix, by its tensor's whole name. A row that is no whole number of that format's
// blocks is stored as Q8_0 instead. Vectors and convolutions are always F32.
using FormatChoice = std::function<Format(std::string_view tensor)>;

// Every matrix but the routers, which stay F32.
FormatChoice all_matrices(Format format);
// The routed experts (or the dense feed-forward network). The rest is as all_matrices(Format::F16).
FormatChoice only_experts(Format gate_and_up, Format down);

// An architecture ignores the dimensions of parts that it does not have.
struct ModelSpec {
  std::string architecture = "qwen4exp";
  uint64_t seed = 1;
  FormatChoice format_of = all_matrices(Format::F16);

  int layers = 2;
  int width = 256;
  int vocabulary = 320;  // at least 265
  int context = 4096;
  bool tied_output = false;

  int heads = 4;
  int kv_heads = 2;
  int head_size = 0;           // 0 is the family's own: 256 in the hybrids, 128 in the other Qwens, else 64
  int attention_interval = 2;  // a hybrid's every n-th layer is attention, the others DeltaNet
  int window = 12;             // of every other layer in gpt-oss and gemma4, where it has half the head size

  int key_heads = 2;
  int value_heads = 4;
  int state_size = 128;

  int experts = 8;
  int experts_used = 3;
  int expert_width = 64;  // 256 lets the down matrices take K and IQ formats
  int shared_width = 64;

  int streams = 4;
  int stream_rank = 32;
  int indexer_heads = 4;
  int indexer_head_size = 128;
  int indexer_budget = 32;
  int block_tokens = 4;
  int ngram_layer = 1;
  int ngram_heads = 4;  // for each of the lengths 2 and 3
  int ngram_row_width = 32;

  bool draft_layer = false;        // in a hybrid; it changes no other weight
  bool dense_draft_layer = false;  // has no indexer
  bool draft_vocabulary = false;   // the draft layer has an embedding and an output matrix of its own

  // It suits tests/data/images/mmproj.gguf: the width is that one's, and the last three tokens mark images.
  bool images = false;

  std::string chat_template;  // empty is plain ChatML
};

ModelFile make_model(const ModelSpec& spec);

// Whether it has DeltaNet layers. Those are also the architectures that may have a draft layer.
bool is_hybrid(std::string_view architecture);
// Whether it has no router.
bool is_dense(std::string_view architecture);

// Moves a model's draft layer to a file of its own, which borrows the embedding and the output matrix.
ModelFile take_draft_layer(ModelFile& model);

// A llama model that answers any prompt with `pieces`, one token each, and then <|im_end|>. A piece may
// be any bytes and may come twice. One that spells a tag above is that tag's token, unless it has come
// before; then, like the others, it is a new token that no text encodes to.
// The model sees only the last token, so a prompt that ends with such a tag continues from there.
//
// With `layer_drafts` it is a qwen35moe model with a draft layer. They have a letter for each piece and for
// the end, and repeat as needed: r drafts right, w drafts wrong (the byte '?'), and u drafts right but with a
// probability of only 0.3. With `images` it is one too, as in ModelSpec.
ModelFile make_scripted_model(const std::vector<std::string>& pieces, const std::string& chat_template = {},
                              std::string_view layer_drafts = {}, bool images = false);

// The tokenizer of such a model: the bytes, the tags, and then `pieces`.
text::Tokenizer byte_tokenizer(const std::vector<std::string>& pieces = {"x"});

}  // namespace strata::test
