// How a model marks its reasoning and its tool calls. The chat template tells it, and the reply's parser and
// the grammar follow it. A marker may be a control token. The defaults are Qwen's.
#pragma once

#include <string>
#include <string_view>

#include "engine/base/strings.h"

namespace strata::text {

struct ReasoningSyntax {
  // Each is a marker with the line breaks that the model was trained on.
  std::string opening = "<think>\n";
  std::string closing = "\n</think>\n\n";

  [[nodiscard]] std::string_view open() const { return trimmed(opening); }
  [[nodiscard]] std::string_view close() const { return trimmed(closing); }
};

// What stands between the markers. The last three have markers of their own, which marks.h lists.
enum class CallForm {
  xml,        // <function=NAME>, with a <parameter=NAME> for each argument
  json,       // {"name": ..., "arguments": {...}}
  json_list,  // A list of those objects, which holds all the calls of a reply.
  harmony,    // A message to functions.NAME, whose content is JSON.
  gemma,      // call:NAME{key:value}
  bare_json,  // Llama 3's {"name": ..., "parameters": {...}}, which is the whole reply.
};

// The text around the calls of one reply, as a model writes it.
struct CallFrame {
  std::string before;
  std::string between;
  std::string after;
};

struct CallSyntax {
  CallForm form = CallForm::xml;
  std::string open = "<tool_call>";    // It starts with '<'.
  std::string close = "</tool_call>";  // A list may have none.
  std::string other_open;              // What the model may write in place of `open`, or nothing.

  [[nodiscard]] bool has_marks() const { return form >= CallForm::harmony; }
  // Marks then set off the reasoning too.
  [[nodiscard]] bool has_channels() const { return form == CallForm::harmony || form == CallForm::gemma; }
  // Of a form without marks.
  [[nodiscard]] CallFrame frame() const {
    if (form == CallForm::json_list) return {open + "[", ", ", "]" + close};
    return {open + "\n", "\n" + close + "\n" + open + "\n", "\n" + close};
  }
  bool operator==(const CallSyntax&) const = default;
};

struct ReplySyntax {
  ReasoningSyntax reasoning;
  CallSyntax calls;
};

}  // namespace strata::text
