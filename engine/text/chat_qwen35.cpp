// The chat format of Qwen3.5, Qwen3.6 and Qwen3.8-Flash-Next: tool calls are tags, and messages are trimmed.

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/chat_families.h"
#include "engine/text/python.h"

namespace strata {
namespace {

constexpr CallWording kCallWording{
    .callee = "function",
    .second_value = "This is the value for the second parameter\nthat can span\nmultiple lines",
    .format_rule =
        "an inner <function=...></function> block must be nested within "
        "<tool_call></tool_call> XML tags"};

std::string_view effort_sentence(const Chat& chat, const ChatTraits& traits) {
  if (!traits.has_effort || !wants_thinking(chat, traits)) return "";
  const std::string effort = chat.reasoning_effort.value_or("xhigh");
  if (effort == "medium") return "";
  if (effort == "low" || effort == "minimal") {
    return "Reasoning effort is set to low. Keep your thinking brief and focused, moving directly to the "
           "conclusion without unnecessary elaboration.";
  }
  if (effort == "high" || effort == "xhigh" || effort == "max") {
    return "Reasoning effort is set to xhigh. Please think carefully through the task, validate key "
           "assumptions, consider plausible alternatives, and prioritize correctness, consistency, and "
           "clarity in the final answer.";
  }
  throw Error("reasoning_effort must be minimal, low, medium, high, xhigh or max, not \"{}\"",
              printable(effort));
}

// Returns how many messages the system turn has taken.
size_t write_system(PromptWriter& out, const Chat& chat, const ChatTraits& traits) {
  std::string system;
  size_t taken = 0;
  for (const Message& message : chat.messages) {
    if (message.speaker != Speaker::system || (taken > 0 && !traits.merges_system)) break;
    const std::string_view content = python::strip(message.content);
    system.append(system.empty() || content.empty() ? "" : "\n").append(content);
    ++taken;
  }

  const std::string_view effort = effort_sentence(chat, traits);
  const bool has_tools = !chat.tools.empty();
  const bool keeps_empty_turn = taken > 0 && !traits.has_effort && !traits.merges_system;
  if (effort.empty() && !has_tools && system.empty() && !keeps_empty_turn) return taken;

  out.open(Speaker::system).markup(effort);
  if (has_tools) {
    out.markup(effort.empty() ? "" : "\n\n")
        .markup("# Tools\n\nYou have access to the following functions:\n\n");
    write_json_tools(out, chat);
    write_call_instructions(out, kCallWording);
  }
  if (!system.empty()) out.markup(has_tools || !effort.empty() ? "\n\n" : "").text(system);
  out.close();
  return taken;
}

void write_assistant(PromptWriter& out, const Message& message, bool with_reasoning,
                     const ChatTraits& traits) {
  const Reply reply = split_reply(message, python::strip(message.content), traits);
  out.open(Speaker::assistant);
  if (with_reasoning) out.markup("<think>\n").text(python::strip(reply.reasoning)).markup("\n</think>\n\n");
  out.text(reply.content);
  std::string_view separator = reply.content.empty() ? "" : "\n\n";
  for (const ToolCall& call : message.tool_calls) {
    write_tagged_call(out.markup(separator), call, traits);
    separator = "\n";
  }
  out.close();
}

}  // namespace

void write_qwen35(PromptWriter& out, const Chat& chat, const ChatTraits& traits) {
  const std::span<const Message> messages = chat.messages;
  const size_t query = last_query(messages, /*trimmed=*/true);
  const bool preserve =
      traits.can_preserve_thinking && chat.preserve_thinking.value_or(traits.preserves_thinking);

  const size_t first = write_system(out, chat, traits);
  out.save_point();
  for (size_t i = first; i < messages.size(); ++i) {
    const Message& message = messages[i];
    if (message.speaker == Speaker::assistant) {
      if (!preserve && starts_task(messages, i, query)) out.save_point();
      write_assistant(out, message, preserve || i > query, traits);
    } else if (message.speaker == Speaker::tool) {
      write_tool_result(out, messages, i, python::strip(message.content));
    } else {
      out.turn(message.speaker, python::strip(message.content));
    }
  }
}

}  // namespace strata
