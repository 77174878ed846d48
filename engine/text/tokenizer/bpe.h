// Byte-pair encoding of single words. Immutable, so any thread may use it.
#pragma once

#include <array>
#include <cstdint>
#include <functional>
#include <span>
#include <string>
#include <string_view>
#include <unordered_map>
#include <vector>

#include "kernels/token.h"

namespace strata::text {

// What a word consists of before any merge.
enum class Alphabet {
  bytes,       // GPT-2's: the vocabulary spells each as one visible character.
  characters,  // SentencePiece's: a space is U+2581, and one without a token falls back to bytes, as <0xE2>.
};

// The bytes that a token's spelling stands for.
std::string unspell(std::string_view spelling, Alphabet alphabet);

class BytePairs {
 public:
  // `spellings` is by token; each merge is "left right", the strongest first. No word yields a token for
  // which `is_control` holds, whatever the merges say.
  BytePairs(std::span<const std::string_view> spellings, std::span<const std::string_view> merges,
            Alphabet alphabet, const std::function<bool(Token)>& is_control);

  // Appends the tokens of a word of valid UTF-8. A byte that the vocabulary lacks is dropped, as Hugging Face
  // does.
  void encode(std::string_view word, std::vector<Token>& tokens) const;

 private:
  struct Merge {
    uint32_t rank;
    Token result;
  };

  [[nodiscard]] const Merge* merge_of(Token left, Token right) const;

  std::array<Token, 256> byte_tokens_{};
  std::unordered_map<char32_t, Token> character_tokens_;  // None if the alphabet is of bytes.
  std::unordered_map<uint64_t, Merge> merges_;
};

}  // namespace strata::text
