#include "engine/text/chat/chat.h"

#include <algorithm>

#include "engine/text/chat/chat_renderer.h"

namespace strata::text {
namespace {

// The pieces' bytes from `from` up to `to`.
std::vector<Piece> part_of(std::span<const Piece> pieces, size_t from, size_t to) {
  std::vector<Piece> part;
  size_t start = 0;
  for (const Piece& piece : pieces) {
    const size_t end = start + piece.text.size();
    if (start < to && end > from) {
      const size_t first = std::max(from, start);
      part.push_back({piece.text.substr(first - start, to - first), piece.markup});
    }
    start = end;
  }
  return part;
}

struct Cut {
  size_t offset = 0;
  bool at_control_token = false;  // So no word runs across it.
};

// Goes back from a parting to the template's last markup, and within that to a control token if there is one.
Cut cut_before(size_t parting, std::span<const Piece> pieces, const Tokenizer& tokenizer) {
  const Piece* markup = nullptr;
  size_t markup_start = 0;
  for (size_t index = 0, start = 0; index < pieces.size() && start <= parting;
       start += pieces[index++].text.size()) {
    if (!pieces[index].markup) continue;
    markup = &pieces[index];
    markup_start = start;
  }
  if (markup == nullptr) return {};

  const size_t reach = parting - markup_start;
  Cut cut{markup_start + complete_utf8_length(std::string_view(markup->text).substr(0, reach))};
  size_t at = 0;
  for (const Token token : tokenizer.encode({markup, 1})) {
    if (!tokenizer.is_control(token)) continue;
    at = markup->text.find(tokenizer.bytes(token), at);
    if (at > reach) break;
    cut = {markup_start + at, true};
    at += tokenizer.bytes(token).size();
  }
  return cut;
}

std::vector<size_t> find_partings(ChatRenderer& renderer, std::string_view text) {
  std::vector<size_t> partings;
  // From the last parting to the first. One that is not before the next adds nothing.
  for (const auto later :
       {&ChatRenderer::history, &ChatRenderer::next_question, &ChatRenderer::other_conversation}) {
    try {
      const std::string other = joined((renderer.*later)());
      const size_t shared = std::ranges::mismatch(text, other).in1 - text.begin();
      if (partings.empty() || shared < partings[0]) partings.insert(partings.begin(), shared);
    } catch (const Error&) {
      continue;  // The template refuses that prompt, so it will never come.
    }
  }
  return partings;
}

void check_tools(const ChatTraits& traits) {
  if (traits.tools == ChatTraits::Tools::usable) return;
  throw Error(
      "this model's chat template {}; leave out the tools, or start stratad with another chat-template",
      traits.tools == ChatTraits::Tools::not_shown
          ? "has no tools"
          : "writes calls of tools in a syntax that Strata cannot read");
}

std::vector<Piece> prompt_from(ChatRenderer& renderer) {
  try {
    return renderer.prompt();
  } catch (const jinja::Raised& raised) {
    throw Error("the chat template refuses this conversation: {}", raised.what());
  } catch (const Error& error) {
    throw Error("the chat template fails on this conversation, at {}", error.what());
  }
}

// A client may also write the reasoning, with its tags, at the start of the answer.
void continue_turn(Prompt& prompt, std::string_view thought, std::string_view answer,
                   const ReplySyntax& reply) {
  const ReasoningSyntax& syntax = reply.reasoning;
  bool closed = !answer.empty();
  if (prompt.thinks && thought.empty() && answer.starts_with(syntax.open())) {
    const auto after = [](std::string_view text, size_t marker_end) {
      return text.substr(std::min(text.find_first_not_of('\n', marker_end), text.size()));
    };
    const std::string_view rest = after(answer, syntax.open().size());
    const size_t end = rest.find(syntax.close());
    closed = end != std::string_view::npos;
    thought = closed ? trimmed(rest.substr(0, end)) : rest;
    answer = closed ? after(rest, end + syntax.close().size()) : "";
  } else if (thought.empty() && answer.empty()) {
    return;
  }
  const bool is_harmony = reply.calls.form == CallForm::harmony;
  if (is_harmony) prompt.thinks = !thought.empty();
  if (prompt.thinks) {
    if (!prompt.in_thinking) append(prompt.pieces, syntax.opening, true);
    append(prompt.pieces, thought, false);
    if (closed) append(prompt.pieces, syntax.closing, true);
    if (closed && is_harmony) append(prompt.pieces, kHarmonyTurn, true);
    prompt.thinks = prompt.in_thinking = !closed;
  }
  if (closed && is_harmony) append(prompt.pieces, kHarmonyAnswer, true);
  prompt.in_answer = closed;
  append(prompt.pieces, answer, false);
}

}  // namespace

std::string_view name_of(Role role) {
  constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};
  return kRoles[static_cast<size_t>(role)];
}

std::optional<Role> role_named(std::string_view name) {
  if (name == "developer") return Role::system;
  for (const Role role : {Role::system, Role::user, Role::assistant, Role::tool}) {
    if (name == name_of(role)) return role;
  }
  return std::nullopt;
}

void append(std::vector<Piece>& pieces, std::string_view text, bool markup) {
  if (text.empty()) return;
  if (pieces.empty() || pieces.back().markup != markup) pieces.push_back({.markup = markup});
  pieces.back().text += text;
}

std::string joined(std::span<const Piece> pieces) {
  std::string text;
  for (const Piece& piece : pieces) text += piece.text;
  return text;
}

std::string Prompt::text() const { return joined(pieces); }

EncodedPrompt Prompt::encode(const Tokenizer& tokenizer) const {
  if (partings.empty()) return {tokenizer.encode(pieces)};
  EncodedPrompt encoded;
  size_t done = 0;
  const auto encode_up_to = [&](size_t offset) { return tokenizer.encode(part_of(pieces, done, offset)); };
  for (const size_t parting : partings) {
    const Cut cut = cut_before(parting, pieces, tokenizer);
    if (cut.offset <= done) continue;
    const std::vector<Token> part = encode_up_to(cut.offset);
    // Elsewhere the last token may merge with what follows, so the part only serves to count.
    const auto length =
        static_cast<int>(encoded.tokens.size() + part.size()) - (cut.at_control_token ? 0 : 1);
    if (length > (encoded.save_points.empty() ? 0 : encoded.save_points.back()))
      encoded.save_points.push_back(length);
    if (!cut.at_control_token) continue;
    encoded.tokens.insert(encoded.tokens.end(), part.begin(), part.end());
    done = cut.offset;
  }
  const std::vector<Token> rest = encode_up_to(std::string::npos);
  encoded.tokens.insert(encoded.tokens.end(), rest.begin(), rest.end());
  std::erase_if(encoded.save_points, [&](int length) { return length >= std::ssize(encoded.tokens); });
  return encoded;
}

ChatFormat::ChatFormat(std::string_view jinja, SpecialTokens tokens) {
  const auto made = std::make_shared<ChatTemplate>(ChatTemplate{jinja::Template(jinja), std::move(tokens)});
  probe(*made);
  template_ = made;
}

const ChatTraits& ChatFormat::traits() const { return template_->traits; }

Prompt ChatFormat::render(const Chat& chat, Partings partings) const {
  if (chat.messages.empty()) throw Error("a chat needs at least one message");
  if (!template_->capabilities.shows_messages) {
    throw Error(
        "the model's chat template is missing, or shows no messages; start stratad with a chat-template, "
        "or format the prompt yourself and use /v1/completions");
  }
  if (!chat.tools.empty()) check_tools(traits());

  ChatRenderer renderer(*template_, chat);
  Prompt prompt{prompt_from(renderer)};
  if (prompt.pieces.empty()) throw Error("the chat template writes nothing for this conversation");
  if (partings == Partings::find) prompt.partings = find_partings(renderer, prompt.text());

  const ReasoningSyntax& reasoning = traits().syntax.reasoning;
  const std::string_view ending = prompt.pieces.back().markup ? trimmed(prompt.pieces.back().text) : "";
  prompt.thinks = traits().thinks && !ending.ends_with(reasoning.close());
  if (traits().syntax.calls.form == CallForm::harmony) prompt.thinks = chat.enable_thinking.value_or(true);
  if (traits().syntax.calls.form == CallForm::gemma) {
    prompt.thinks &= std::ranges::any_of(prompt.pieces, [](const Piece& piece) {
      return piece.markup && piece.text.find(kGemmaThinks) != std::string::npos;
    });
  }
  prompt.in_thinking = prompt.thinks && ending.ends_with(reasoning.open());
  continue_turn(prompt, chat.reasoning_start, chat.answer_start, traits().syntax);
  return prompt;
}

}  // namespace strata::text
