// The tokens that a draft layer need not consider, so that it reads only a part of the output matrix. A draft
// is verified anyway, so this can cost a draft but never change an answer.
//
// A BPE vocabulary lists its tokens roughly by frequency, language after language, and ends with the special
// ones. So a text's recent ids tell how far into the list its next token is likely to be.
#pragma once

#include <algorithm>
#include <span>

#include "kernels/token.h"

namespace strata::backend {

struct TokenRange {
  Token first = 0;
  Token end = 0;
};

inline TokenRange unlikely_tokens(std::span<const Token> text, int vocabulary) {
  // These follow from the layout of Qwen's vocabulary. No trained draft layer has tuned them.
  constexpr int kCommonTokens = 32768;
  constexpr int kSpecialTokens = 512;
  constexpr size_t kRecentTokens = 512;
  const Token end = vocabulary - kSpecialTokens;
  Token highest = 0;
  for (const Token token : text.last(std::min(text.size(), kRecentTokens)))
    highest = std::max(highest, token < end ? token : 0);
  return {std::min(end, std::max(kCommonTokens, highest + highest / 16)), end};
}

}  // namespace strata::backend
