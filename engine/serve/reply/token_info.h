// What a reply needs to know about a model's tokens.
//
// Build it once, while the model loads. Immutable. The tokenizer must outlive it.
#pragma once

#include <utility>
#include <vector>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/grammar/token_index.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace strata::serve {

struct TokenInfo {
  // `logits` is the number that the model gives.
  TokenInfo(const text::Tokenizer& tokens, int logits, text::ReplySyntax reply_syntax = {})
      : tokenizer(tokens),
        syntax(std::move(reply_syntax)),
        open_reasoning(tokens.encode(syntax.calls.has_channels() ? "" : syntax.reasoning.open(),
                                     text::ControlTokens::recognise)),
        close_reasoning(tokens.encode(syntax.reasoning.closing, text::ControlTokens::recognise)),
        call_markers(tokens.encode(syntax.calls.open + syntax.calls.other_open + syntax.calls.close,
                                   text::ControlTokens::recognise)),
        vocabulary(tokens, logits, call_markers, text::marked_tokens(syntax.calls.form)),
        away_from_reasoning(ways_but_reasoning(logits, false)),
        away_from_reasoning_with_tools(ways_but_reasoning(logits, true)) {}

  const text::Tokenizer& tokenizer;
  text::ReplySyntax syntax;
  // The markers' tokens. A control token among them is read by its name, although no other has text.
  std::vector<Token> open_reasoning;
  std::vector<Token> close_reasoning;  // with the line breaks that the model was trained on
  std::vector<Token> call_markers;
  grammar::TokenIndex vocabulary;
  // If the syntax has channels: what may come where tools::Reader::may_turn_to_reasoning(), if the model must
  // not.
  grammar::Mask away_from_reasoning;
  grammar::Mask away_from_reasoning_with_tools;

 private:
  [[nodiscard]] grammar::Mask ways_but_reasoning(int logits, bool with_tools) const {
    grammar::Mask mask(syntax.calls.has_channels() ? vocabulary.mask_words() : 0);
    for (Token token = 0; !mask.empty() && token < logits; ++token) {
      const std::string_view spelling = vocabulary.spelling(token);
      const auto starts = [&](std::string_view channel) {
        return !spelling.empty() && (channel.starts_with(spelling) || spelling.starts_with(channel));
      };
      const bool is_harmony = syntax.calls.form == text::CallForm::harmony;
      if (is_harmony ? starts("final") || (with_tools && starts("commentary"))
                     : !spelling.starts_with(text::mark::kChannel))
        grammar::allow(mask, token);
    }
    return mask;
  }
};

}  // namespace strata::serve
