// Qwen3's chat format: tool calls are JSON, and messages are not trimmed.

#include "engine/text/chat_families.h"
#include "engine/text/python.h"

namespace strata {
namespace {

void write_system(PromptWriter& out, const Chat& chat) {
  const Message& first = chat.messages.front();
  if (chat.tools.empty()) {
    if (first.speaker == Speaker::system) out.turn(Speaker::system, first.content);
    return;
  }
  out.open(Speaker::system);
  if (first.speaker == Speaker::system) out.text(first.content).markup("\n\n");
  out.markup(
      "# Tools\n\nYou may call one or more functions to assist with the user query.\n\n"
      "You are provided with function signatures within <tools></tools> XML tags:\n");
  write_json_tools(out, chat);
  out.markup(
      "\n\nFor each function call, return a json object with function name and arguments within "
      "<tool_call></tool_call> XML tags:\n"
      "<tool_call>\n{\"name\": <function-name>, \"arguments\": <args-json-object>}\n</tool_call>");
  out.close();
}

void write_assistant(PromptWriter& out, const Message& message, const Reply& reply, bool with_reasoning) {
  out.open(Speaker::assistant);
  if (with_reasoning) {
    out.markup("<think>\n").text(python::lstrip_newlines(python::rstrip_newlines(reply.reasoning)));
    out.markup("\n</think>\n\n").text(python::lstrip_newlines(reply.content));
  } else {
    out.text(reply.content);
  }
  std::string_view separator = reply.content.empty() ? "" : "\n";
  for (const ToolCall& call : message.tool_calls) {
    const std::optional<json::Document> arguments = parse_arguments(call);
    out.markup(separator).markup("<tool_call>\n{\"name\": \"").text(call.name).markup(R"(", "arguments": )");
    out.text(arguments ? arguments->root().dump(json::Spacing::python) : call.arguments)
        .markup("}\n</tool_call>");
    separator = "\n";
  }
  out.close();
}

}  // namespace

void write_qwen3(PromptWriter& out, const Chat& chat, const ChatTraits& traits) {
  const std::span<const Message> messages = chat.messages;
  const size_t query = last_query(messages, /*trimmed=*/false);

  write_system(out, chat);
  out.save_point();
  for (size_t i = messages.front().speaker == Speaker::system ? 1 : 0; i < messages.size(); ++i) {
    const Message& message = messages[i];
    if (message.speaker == Speaker::assistant) {
      if (traits.thinks && starts_task(messages, i, query)) out.save_point();
      const Reply reply = split_reply(message, message.content, traits);
      const bool is_last = i + 1 == messages.size();
      write_assistant(out, message, reply,
                      traits.thinks && i > query && (is_last || !reply.reasoning.empty()));
    } else if (message.speaker == Speaker::tool) {
      if (i == 0) out.markup("<|im_start|>user");
      write_tool_result(out, messages, i, message.content);
    } else {
      out.turn(message.speaker, message.content);
    }
  }
}

}  // namespace strata
