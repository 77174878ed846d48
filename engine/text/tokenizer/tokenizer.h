// The BPE tokenizer of a GGUF file. Immutable, so any thread may use it.
//
// Encoding takes O(n log n) on any input. Bytes that are not UTF-8 are read as U+FFFD.
#pragma once

#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/model/gguf/gguf.h"
#include "engine/text/tokenizer/piece.h"
#include "kernels/token.h"

namespace strata::text {

// Whether `<|im_end|>` and its like become their tokens. Printed tags such as `<think>` always do.
enum class ControlTokens { as_text, recognise };

class Tokenizer {
 public:
  // Copies what it needs. An Error that names the tokenizer if it is not supported.
  explicit Tokenizer(const gguf::Files& files);
  Tokenizer(Tokenizer&&) noexcept;
  Tokenizer& operator=(Tokenizer&&) noexcept;
  ~Tokenizer();

  [[nodiscard]] std::vector<Token> encode(std::string_view text, ControlTokens control) const;
  // A whole prompt that no template has made. It starts with one BOS if the file's add_bos_token says so.
  [[nodiscard]] std::vector<Token> encode_prompt(std::string_view text) const;
  // Encodes the joined text, with control tokens recognised in markup alone.
  [[nodiscard]] std::vector<Token> encode(std::span<const Piece> pieces) const;

  // What a token prints, which may be part of a UTF-8 character. A control token gives its name; padding
  // and ids beyond the vocabulary, for which a model may have logits, give nothing.
  [[nodiscard]] std::string_view bytes(Token token) const;
  // All the tokens' bytes.
  [[nodiscard]] std::string decode(std::span<const Token> tokens) const;

  [[nodiscard]] int size() const;
  // The control token or printed tag with exactly this text.
  [[nodiscard]] std::optional<Token> find(std::string_view text) const;
  [[nodiscard]] bool is_control(Token token) const;

  // The tokens that end an answer.
  [[nodiscard]] std::span<const Token> stop_tokens() const;
  [[nodiscard]] bool is_stop(Token token) const;

 private:
  struct State;
  std::unique_ptr<const State> state_;
};

}  // namespace strata::text
