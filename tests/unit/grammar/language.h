// Checks which texts a grammar allows, over a small vocabulary.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <string>
#include <vector>

#include "engine/text/grammar/constraint.h"
#include "engine/text/grammar/grammar.h"
#include "tests/support/random.h"
#include "tests/unit/checks.h"

namespace strata::grammar {

using test::error_of;
using test::says;
using Texts = std::vector<std::string>;

inline constexpr Token kStop = 256;

// Tokens 0 to 255 are the bytes.
inline const TokenIndex& vocabulary() {
  static const TokenIndex made = [] {
    Texts spellings;
    for (int byte = 0; byte < 256; ++byte) spellings.emplace_back(1, static_cast<char>(byte));
    spellings.insert(spellings.end(), {"<|im_end|>",
                                       "",
                                       "ab",
                                       "ab",
                                       "abc",
                                       "éèê",
                                       "seven77",
                                       "a long plain token",
                                       "\",",
                                       "a\"}",
                                       "\": ",
                                       "\xF0\x9F",
                                       "\x8C\xB3",
                                       "12",
                                       "\\n",
                                       "/parameter",
                                       "</parameter>",
                                       "\n</parameter>\n",
                                       "</function>",
                                       "\n</function>",
                                       "\n<parameter=",
                                       "1,1",
                                       "\", \"a\"",
                                       "a\",",
                                       "[1,1"});
    return TokenIndex(spellings, std::vector{kStop});
  }();
  return made;
}

inline Grammar compiled(std::string_view schema) {
  return Grammar::json_schema(json::Document(schema, "the schema").root());
}

inline bool matches(const Grammar& grammar, std::string_view text) {
  Constraint constraint(grammar, vocabulary());
  for (const unsigned char byte : text) {
    if (!allows(constraint.allowed(), byte)) return false;
    constraint.accept(byte);
  }
  return allows(constraint.allowed(), kStop);
}

inline void expect_language(const Grammar& grammar, const Texts& good, const Texts& bad) {
  for (const std::string& text : good) EXPECT_TRUE(matches(grammar, text)) << text;
  for (const std::string& text : bad) EXPECT_FALSE(matches(grammar, text)) << text;
}

inline void expect_language(std::string_view schema, const Texts& good, const Texts& bad) {
  SCOPED_TRACE(schema);
  expect_language(compiled(schema), good, bad);
}

inline std::string repeated(std::string_view text, int times) {
  std::string all;
  while (times-- > 0) all += text;
  return all;
}

// Takes allowed tokens at random, with a liking for those that close something. A second constraint, which
// can cache nothing, must agree on every mask, and a token outside the mask must be refused.
inline std::string random_walk(const Grammar& grammar, test::Random& random) {
  Constraint constraint(grammar, vocabulary());
  Constraint forgetful(grammar, vocabulary(), 0);
  std::string text;
  for (;;) {
    const std::span<const uint32_t> mask = constraint.allowed();
    EXPECT_TRUE(std::ranges::equal(mask, forgetful.allowed())) << text;
    std::vector<Token> choices;
    for (Token token = 0; token < static_cast<Token>(32 * mask.size()); ++token) {
      const bool closes = vocabulary().spelling(token).find_first_of("\"]}/") != std::string_view::npos;
      if (allows(mask, token)) choices.insert(choices.end(), closes ? 12 : 1, token);
    }
    if (const Token other = kStop + random.below(26); !allows(mask, other)) {
      EXPECT_THROW(constraint.accept(other), Error) << text;
    }
    const Token token = choices[random.below(static_cast<int>(choices.size()))];
    if (token == kStop) return text;
    text += vocabulary().spelling(token);
    constraint.accept(token);
    forgetful.accept(token);
  }
}

}  // namespace strata::grammar
