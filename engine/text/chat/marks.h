// Harmony, Gemma 4 and Llama 3 structure a reply with control tokens. A grammar and a reader see each of
// those as one byte that UTF-8 never has, its mark. So a model may spell out a marker's name, and that stays
// text.
#pragma once

#include <cstdint>
#include <span>
#include <string>
#include <string_view>

#include "engine/text/chat/reply_syntax.h"

namespace strata::text {

namespace mark {
inline constexpr char kStart = '\xF5';  // Of a turn or a message.
inline constexpr char kChannel = '\xF6';
inline constexpr char kConstrain = '\xF7';
inline constexpr char kMessage = '\xF8';
inline constexpr char kEnd = '\xF9';  // Of a message or a channel.
inline constexpr char kCall = '\xFA';
inline constexpr char kCallEnd = '\xFB';
inline constexpr char kQuote = '\xFC';
inline constexpr char kUnspelt = '\xFE';  // No token has it.
inline constexpr char kBadByte = '\xFF';  // For any of these that an ordinary token has.
}  // namespace mark

constexpr bool is_mark(char byte) {
  return static_cast<uint8_t>(byte) >= static_cast<uint8_t>(mark::kStart) && byte != mark::kBadByte;
}

struct MarkedToken {
  std::string_view name;
  char mark;
};

// None for the forms that are made of tags.
inline std::span<const MarkedToken> marked_tokens(CallForm form) {
  using namespace mark;
  static constexpr MarkedToken kHarmony[] = {{"<|start|>", kStart},
                                             {"<|channel|>", kChannel},
                                             {"<|constrain|>", kConstrain},
                                             {"<|message|>", kMessage},
                                             {"<|end|>", kEnd}};
  static constexpr MarkedToken kGemma[] = {{"<|turn>", kStart},        {"<|channel>", kChannel},
                                           {"<channel|>", kEnd},       {"<|tool_call>", kCall},
                                           {"<tool_call|>", kCallEnd}, {"<|\"|>", kQuote}};
  static constexpr MarkedToken kLlama[] = {{"<|python_tag|>", kCall}};
  if (form == CallForm::harmony) return kHarmony;
  if (form == CallForm::gemma) return kGemma;
  return form == CallForm::bare_json ? kLlama : std::span<const MarkedToken>();
}

// Reasoning without any text, which is all that a grammar sees of it.
inline std::string empty_thought(CallForm form) {
  const std::string label =
      form == CallForm::harmony ? std::string("analysis") + mark::kMessage : "thought\n";
  return mark::kChannel + label + mark::kEnd;
}

// What a grammar for strict calls takes before a tool's arguments, however the model has named the tool.
inline std::string strict_heading(std::string_view tool) { return mark::kUnspelt + std::string(tool) + '\n'; }

}  // namespace strata::text
