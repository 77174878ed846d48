// Turns a conversation into the prompt that a model was trained on.
//
// There is no Jinja here. The family is recognised from the template in the model's file, and rendered
// natively, byte for byte as Jinja2 would. Where a template raises an error on what clients commonly
// send, the nearest thing is rendered instead: a late system message stays in its place, effort "high"
// is the highest, and a conversation needs no user message.
#pragma once

#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/gguf/gguf.h"
#include "engine/text/piece.h"
#include "engine/text/tokenizer.h"

namespace strata {

enum class Speaker { system, user, assistant, tool };

// From an API's role. "developer" is the system.
std::optional<Speaker> speaker_from_role(std::string_view role);

struct ToolCall {
  std::string name;
  // The JSON text of an object. Anything else, such as a call that the token limit cut, is kept by
  // formats that write JSON and is left out by those that write <parameter> tags.
  std::string arguments;
};

struct Message {
  Speaker speaker = Speaker::user;
  std::string content;
  std::optional<std::string> reasoning;  // These two are the assistant's.
  std::vector<ToolCall> tool_calls;
  bool aside = false;  // A user's note beside tool results, which starts no new task.
};

struct Chat {
  std::vector<Message> messages;
  // The JSON text of each: {"type": "function", "function": {"name": ...}}.
  std::vector<std::string> tools;
  // Unset means the template's default. A format that lacks one of these ignores it.
  std::optional<bool> enable_thinking;
  std::optional<std::string> reasoning_effort;  // minimal, low, medium, high, xhigh or max.
  std::optional<bool> preserve_thinking;        // Whether earlier turns keep their reasoning.
  std::string answer_start;  // The assistant goes on from this text, without thinking first.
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
  bool thinks = false;       // The reply may start with reasoning.
  bool in_thinking = false;  // It ends inside an open <think>.

  [[nodiscard]] std::string text() const;
  [[nodiscard]] EncodedPrompt encode(const Tokenizer& tokenizer) const;
};

// What tells one template from another.
struct ChatTraits {
  enum class Family { unknown, chatml, qwen3, qwen3_coder, qwen35 };
  Family family = Family::unknown;

  std::string default_system;   // chatml: said when the conversation has no system message.
  bool merges_system = false;   // Leading system messages become one.
  bool python_scalars = false;  // Tool arguments say True and None, not true and null.

  bool thinks = false;
  bool opens_thinking = false;  // The prompt opens <think>, rather than the model.
  bool can_skip_thinking = false;
  bool skips_thinking = false;  // Unless told otherwise.
  bool can_preserve_thinking = false;
  bool preserves_thinking = false;      // Unless told otherwise.
  bool splits_inline_thinking = false;  // "<think>...</think>" in a message's content is its reasoning.
  bool has_effort = false;
};

// Immutable, so any thread may render.
class ChatFormat {
 public:
  // Neither fails on a missing or unknown template, since completions need none.
  explicit ChatFormat(const gguf::Files& files);
  explicit ChatFormat(std::string_view jinja);

  [[nodiscard]] bool known() const { return traits_.family != ChatTraits::Family::unknown; }
  [[nodiscard]] const ChatTraits& traits() const { return traits_; }
  // Whether the model may reason between <think> and </think>.
  [[nodiscard]] bool thinks() const { return traits_.thinks; }

  // An Error if the template is unknown, or the chat is empty or asks for what the format lacks.
  [[nodiscard]] Prompt render(const Chat& chat) const;

 private:
  ChatTraits traits_;
};

}  // namespace strata
