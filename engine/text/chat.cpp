#include "engine/text/chat.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/text/chat_families.h"

namespace strata {
namespace {

using Family = ChatTraits::Family;

constexpr const char* kTemplateKey = "tokenizer.chat_template";

// The system text that a plain ChatML template spells out, which may be none. Nothing if it computes one.
std::optional<std::string> literal_system_text(std::string_view jinja) {
  constexpr std::string_view kOpening = "<|im_start|>system";
  const size_t start = jinja.find(kOpening);
  if (start == std::string_view::npos) return "";
  std::string_view text = jinja.substr(start + kOpening.size());
  text = text.substr(0, text.find("<|im_end|>"));
  if (!text.starts_with('\n') && !text.starts_with("\\n")) return std::nullopt;
  text.remove_prefix(text.starts_with('\n') ? 1 : 2);
  if (text.find_first_of("'\"{\\") != std::string_view::npos) return std::nullopt;
  return std::string(text);
}

// Publishers edit templates, so these go by telling phrases and not by a hash.
ChatTraits recognise(std::string_view jinja) {
  const auto says = [&](std::string_view phrase) { return jinja.find(phrase) != std::string_view::npos; };
  if (!says("<|im_start|>") || !says("<|im_end|>")) return {};

  ChatTraits traits{
      .merges_system = says("merged_system"),
      .python_scalars = !says("args_value | string if args_value is string"),
      .thinks = says("<think>"),
      .opens_thinking = says(R"('<think>\n')") || says(R"(assistant\n<think>\n')"),
      .can_skip_thinking = says("enable_thinking"),
      .skips_thinking = says("enable_thinking is defined and enable_thinking is true"),
      .can_preserve_thinking = says("preserve_thinking"),
      .preserves_thinking = says("preserve_thinking is undefined or"),
      .splits_inline_thinking = says("split('</think>')"),
      .has_effort = says("Reasoning effort is set to"),
  };
  if (says("<function=") && says("<parameters>") && !traits.thinks) {
    traits.family = Family::qwen3_coder;
  } else if (says("<function=") && !says("<parameters>") && traits.thinks) {
    traits.family = Family::qwen35;
  } else if (says("You may call one or more functions") && !says("You are Qwen")) {  // That is Qwen2.5.
    traits.family = Family::qwen3;
  } else if (const auto system = literal_system_text(jinja); system && !says("tool") && !traits.thinks) {
    traits.family = Family::chatml;
    traits.default_system = *system;
  } else {
    return {};
  }
  return traits;
}

}  // namespace

std::optional<Speaker> speaker_from_role(std::string_view role) {
  if (role == "developer") return Speaker::system;
  for (const Speaker speaker : {Speaker::system, Speaker::user, Speaker::assistant, Speaker::tool}) {
    if (role == role_of(speaker)) return speaker;
  }
  return std::nullopt;
}

std::string Prompt::text() const {
  std::string joined;
  for (const Piece& piece : pieces) joined += piece.text;
  return joined;
}

// A turn starts with a control token, so no word runs across a save point.
EncodedPrompt Prompt::encode(const Tokenizer& tokenizer) const {
  EncodedPrompt encoded;
  for (auto first = pieces.begin(); first != pieces.end();) {
    const auto end = std::ranges::find_if(first + 1, pieces.end(), &Piece::save_point);
    const std::vector<Token> part = tokenizer.encode({first, end});
    encoded.tokens.insert(encoded.tokens.end(), part.begin(), part.end());
    if (end != pieces.end()) encoded.save_points.push_back(static_cast<int>(encoded.tokens.size()));
    first = end;
  }
  return encoded;
}

ChatFormat::ChatFormat(const gguf::Files& files)
    : ChatFormat(files.has(kTemplateKey) ? files.text(kTemplateKey) : "") {}
ChatFormat::ChatFormat(std::string_view jinja) : traits_(recognise(jinja)) {}

Prompt ChatFormat::render(const Chat& chat) const {
  if (chat.messages.empty()) throw Error("a chat needs at least one message");
  PromptWriter out;
  switch (traits_.family) {
    case Family::chatml:
      write_chatml(out, chat, traits_);
      break;
    case Family::qwen3:
      write_qwen3(out, chat, traits_);
      break;
    case Family::qwen3_coder:
      write_qwen3_coder(out, chat, traits_);
      break;
    case Family::qwen35:
      write_qwen35(out, chat, traits_);
      break;
    case Family::unknown:
      throw Error(
          "the model's chat template is missing, or is not one that Strata knows (Qwen3, Qwen3-Coder, "
          "Qwen3.5 and later, plain ChatML); format the prompt yourself and use /v1/completions");
  }

  const bool thinking = wants_thinking(chat, traits_) && chat.answer_start.empty();
  out.save_point().open(Speaker::assistant);
  if (traits_.thinks && !thinking) out.markup("<think>\n\n</think>\n\n");
  if (thinking && traits_.opens_thinking) out.markup("<think>\n");
  out.text(chat.answer_start);
  return {out.take(), thinking, thinking && traits_.opens_thinking};
}

}  // namespace strata
