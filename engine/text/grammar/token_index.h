// A model's tokens, arranged so that masks are quick to make.
//
// Build it once for a model. Immutable, so any thread may use it.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/text/chat/marks.h"
#include "kernels/token.h"

namespace strata::text {
class Tokenizer;
}

namespace strata::grammar {

// As Readout::allowed: bit t % 32 of word t / 32 allows token t.
using Mask = std::vector<uint32_t>;

inline void allow(Mask& mask, Token token) { mask[token / 32] |= 1U << (token % 32); }
inline void forbid(Mask& mask, Token token) { mask[token / 32] &= ~(1U << (token % 32)); }
inline bool allows(std::span<const uint32_t> mask, Token token) {
  return static_cast<size_t>(token) / 32 < mask.size() && (mask[token / 32] >> (token % 32) & 1) != 0;
}

class TokenIndex {
 public:
  // `logits` is the number that the model gives, which may exceed the tokenizer's size. Control tokens and
  // padding are never allowed, but for the stop tokens at the end, and for `markers`, which spell their
  // names, and for `marked`, which spell their marks. Copies what it needs.
  TokenIndex(const text::Tokenizer& tokenizer, int logits, std::span<const Token> markers = {},
             std::span<const text::MarkedToken> marked = {});
  // What each token prints; nothing for one that is never allowed.
  TokenIndex(std::vector<std::string> spellings, std::span<const Token> stop_tokens);

  [[nodiscard]] std::string_view spelling(Token token) const {
    return static_cast<size_t>(token) < spellings_.size() ? spellings_[token] : std::string_view();
  }

  // The rest is for Constraint.

  // A trie in depth-first order. Tokens with the same spelling are siblings.
  struct TrieNode {
    uint32_t end;  // The index after its descendants.
    Token token;   // Negative if none ends here.
    uint16_t depth;
    uint8_t byte;
    uint8_t longest;  // The length of the longest token that passes here, up to 255.
  };

  // Most tokens are plain text, which a string takes whatever it says, so their trie is seldom walked. The
  // length of such a token is in characters, and that of any other in bytes.
  [[nodiscard]] std::span<const TrieNode> plain_trie() const { return plain_trie_; }
  [[nodiscard]] std::span<const TrieNode> other_trie() const { return other_trie_; }
  [[nodiscard]] const Mask& plain() const { return plain_; }
  // The tokens up to a length of at most kLongestSorted. Few are longer.
  static constexpr uint32_t kLongestSorted = 32;
  [[nodiscard]] const Mask& up_to(uint32_t length) const { return up_to_[length]; }
  [[nodiscard]] std::span<const Token> with_comma() const { return with_comma_; }

  [[nodiscard]] std::span<const Token> stop_tokens() const { return stop_tokens_; }
  [[nodiscard]] size_t longest_spelling() const { return longest_spelling_; }
  [[nodiscard]] size_t mask_words() const { return (spellings_.size() + 31) / 32; }

 private:
  std::vector<std::string> spellings_;
  std::vector<Token> stop_tokens_;
  std::vector<TrieNode> plain_trie_;
  std::vector<TrieNode> other_trie_;
  Mask plain_;
  std::vector<Mask> up_to_;
  std::vector<Token> with_comma_;
  size_t longest_spelling_ = 0;
};

}  // namespace strata::grammar
