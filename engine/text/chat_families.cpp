#include "engine/text/chat_families.h"

#include <fmt/core.h>

#include <array>

#include "engine/base/error.h"
#include "engine/text/python.h"

namespace strata {

std::string_view role_of(Speaker speaker) {
  constexpr std::array<std::string_view, 4> kRoles = {"system", "user", "assistant", "tool"};
  return kRoles[static_cast<size_t>(speaker)];
}

PromptWriter& PromptWriter::append(std::string_view text, bool markup) {
  if (text.empty()) return *this;
  if (pieces_.empty() || pieces_.back().markup != markup) pieces_.push_back({.markup = markup});
  pieces_.back().text += text;
  return *this;
}

PromptWriter& PromptWriter::save_point() {
  if (!pieces_.empty() && !pieces_.back().text.empty())
    pieces_.push_back({.markup = true, .save_point = true});
  return *this;
}

void write_chatml(PromptWriter& out, const Chat& chat, const ChatTraits& traits) {
  if (!chat.tools.empty())
    throw Error("this model's chat template has no tools; leave them out, or use a Qwen model");
  if (chat.messages.front().speaker != Speaker::system && !traits.default_system.empty()) {
    out.open(Speaker::system).markup(traits.default_system).close();
  }
  for (const Message& message : chat.messages) {
    out.turn(message.speaker, message.content);
    if (message.speaker == Speaker::system && &message == &chat.messages.front()) out.save_point();
  }
}

bool wants_thinking(const Chat& chat, const ChatTraits& traits) {
  if (!traits.thinks || !traits.can_skip_thinking) return traits.thinks;
  return chat.enable_thinking.value_or(!traits.skips_thinking);
}

Reply split_reply(const Message& message, std::string_view content, const ChatTraits& traits) {
  constexpr std::string_view kOpen = "<think>";
  constexpr std::string_view kClose = "</think>";
  if (message.reasoning) return {*message.reasoning, content};
  const size_t close = content.find(kClose);
  if (!traits.splits_inline_thinking || close == std::string_view::npos) return {"", content};

  std::string_view reasoning = python::rstrip_newlines(content.substr(0, close));
  if (const size_t open = reasoning.rfind(kOpen); open != std::string_view::npos) {
    reasoning.remove_prefix(open + kOpen.size());
  }
  return {python::lstrip_newlines(reasoning),
          python::lstrip_newlines(content.substr(content.rfind(kClose) + kClose.size()))};
}

size_t last_query(std::span<const Message> messages, bool trimmed) {
  for (size_t index = messages.size(); index-- > 0;) {
    if (messages[index].speaker != Speaker::user || messages[index].aside) continue;
    const std::string_view content =
        trimmed ? python::strip(messages[index].content) : messages[index].content;
    if (!content.starts_with("<tool_response>") || !content.ends_with("</tool_response>")) return index;
  }
  return messages.size() - 1;
}

bool starts_task(std::span<const Message> messages, size_t index, size_t query) {
  if (index <= query) return false;
  while (--index > query) {
    if (messages[index].speaker == Speaker::assistant) return false;
  }
  return true;
}

void write_json_tools(PromptWriter& out, const Chat& chat) {
  out.markup("<tools>");
  for (const std::string& tool : chat.tools) {
    out.markup("\n").text(json::Document(tool, "a tool").root().dump(json::Spacing::python));
  }
  out.markup("\n</tools>");
}

void write_tool_result(PromptWriter& out, std::span<const Message> messages, size_t index,
                       std::string_view content) {
  if (index > 0 && messages[index - 1].speaker != Speaker::tool) out.markup("<|im_start|>user");
  out.markup("\n<tool_response>\n").text(content).markup("\n</tool_response>");
  if (index + 1 == messages.size() || messages[index + 1].speaker != Speaker::tool) out.close();
}

void write_call_instructions(PromptWriter& out, const CallWording& wording) {
  constexpr std::string_view kInstructions = R"(

If you choose to call a {} ONLY reply in the following format with NO suffix:

<tool_call>
<function=example_function_name>
<parameter=example_parameter_1>
value_1
</parameter>
<parameter=example_parameter_2>
{}
</parameter>
</function>
</tool_call>

<IMPORTANT>
Reminder:
- Function calls MUST follow the specified format: {}
- Required parameters MUST be specified
- You may provide optional reasoning for your function call in natural language BEFORE the function call, but NOT after
- If there is no function call available, answer the question like normal with your current knowledge and do not tell the user about function calls
</IMPORTANT>)";
  out.markup(fmt::format(kInstructions, wording.callee, wording.second_value, wording.format_rule));
}

void write_tagged_call(PromptWriter& out, const ToolCall& call, const ChatTraits& traits) {
  out.markup("<tool_call>\n<function=").text(call.name).markup(">\n");
  if (const std::optional<json::Document> arguments = parse_arguments(call)) {
    for (const auto& [name, value] : arguments->root().members()) {
      out.markup("<parameter=").text(name).markup(">\n");
      out.text(traits.python_scalars || value.is_text() ? python::json_or_str(value)
                                                        : value.dump(json::Spacing::python));
      out.markup("\n</parameter>\n");
    }
  }
  out.markup("</function>\n</tool_call>");
}

std::optional<json::Document> parse_arguments(const ToolCall& call) {
  try {
    json::Document arguments(call.arguments);
    return arguments.root().is_object() ? std::optional(std::move(arguments)) : std::nullopt;
  } catch (const Error&) {
    return std::nullopt;  // Clients send a cut call back for ever, so it must not fail the request.
  }
}

}  // namespace strata
