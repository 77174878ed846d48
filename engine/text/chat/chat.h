// Turns a conversation into the prompt that a model was trained on, by running its chat template.
//
// The prompt is what Jinja2 would render. Where a template refuses or drops what clients commonly send, the
// nearest thing is rendered instead: a late system message stays in its place, an effort becomes one that the
// template knows, earlier calls are always shown, and a conversation needs no user message.
#pragma once

#include <array>
#include <memory>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/tokenizer/piece.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace strata::text {

enum class Role { system, user, assistant, tool };

// "developer" is the system.
std::optional<Role> role_named(std::string_view name);

struct ToolCall {
  std::string name;
  // The JSON text of an object. Anything else, such as a call that the token limit cut, is kept by
  // templates that take arguments as text and is left out by the others.
  std::string arguments;
};

struct Message {
  Role role = Role::user;
  std::string content;
  std::optional<std::string> reasoning;  // These two are the assistant's.
  std::vector<ToolCall> tool_calls;
  bool aside = false;          // A user's note beside tool results, which starts no new task.
  std::vector<size_t> images;  // A user's or a tool's: the rising offsets in `content` at which they stand.
  std::string name;            // Its author's, for a template that shows one.
};

inline constexpr std::array<std::string_view, 6> kEfforts = {"minimal", "low",   "medium",
                                                             "high",    "xhigh", "max"};

struct Chat {
  std::vector<Message> messages;
  // The JSON text of each: {"type": "function", "function": {"name": ...}}.
  std::vector<std::string> tools;
  // More variables for the template, each a name and a JSON text. The next two come before them.
  std::vector<std::pair<std::string, std::string>> variables;
  // Unset means the template's default. A template that lacks one of these ignores it.
  std::optional<bool> enable_thinking;
  std::optional<std::string> reasoning_effort;  // One of kEfforts.
  std::string answer_start;  // The assistant goes on from this text, without thinking first.
  // Its reasoning so far. Without an answer, the assistant goes on reasoning.
  std::string reasoning_start;
};

struct EncodedPrompt {
  std::vector<Token> tokens;
  // The rising lengths of the prefixes whose states are worth saving: the tools and system text, and all
  // before the assistant's first and next turns in the task in hand.
  std::vector<int> save_points;
};

// A conversation, followed by the opening of the assistant's next turn.
struct Prompt {
  std::vector<Piece> pieces;
  std::vector<size_t> partings;  // Rising offsets in the text, at which later prompts are likely to differ.
  bool thinks = false;           // The reply may start with reasoning.
  bool in_thinking = false;      // It ends inside open reasoning.
  bool in_answer = false;        // It ends inside the answer.

  [[nodiscard]] std::string text() const;
  // The tokens do not depend on the partings.
  [[nodiscard]] EncodedPrompt encode(const Tokenizer& tokenizer) const;
};

// What a model with this template does.
struct ChatTraits {
  enum class Tools { usable, not_shown, unknown_syntax };

  bool thinks = false;
  bool skips_thinking = false;  // Unless told otherwise.
  Tools tools = Tools::not_shown;
  ReplySyntax syntax;
};

// The values of the template's `bos_token` and `eos_token`.
struct SpecialTokens {
  std::optional<std::string> bos;
  std::optional<std::string> eos;
};

struct ChatTemplate;

// Immutable, so any thread may render.
class ChatFormat {
 public:
  // Without a template, or with an empty one, it refuses every chat.
  ChatFormat() : ChatFormat("") {}
  // An Error, with the line, for a template that cannot be run.
  explicit ChatFormat(std::string_view jinja, SpecialTokens tokens = {});

  [[nodiscard]] const ChatTraits& traits() const;

  // Finding the partings takes three more renderings.
  enum class Partings { find, skip };
  // An Error if the chat is empty or asks for what the template lacks, or if the template raises one.
  [[nodiscard]] Prompt render(const Chat& chat, Partings partings = Partings::find) const;

 private:
  std::shared_ptr<const ChatTemplate> template_;
};

}  // namespace strata::text
