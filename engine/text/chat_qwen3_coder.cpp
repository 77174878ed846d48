// Qwen3-Coder's chat format: tool schemas and calls are both tags, and there is no thinking.

#include <algorithm>
#include <initializer_list>

#include "engine/text/chat_families.h"
#include "engine/text/python.h"

namespace strata {
namespace {

constexpr CallWording kCallWording{.callee = "tool",
                                   .second_value = "value_2",
                                   .format_rule =
                                       "the tool calling block MUST begin with an opening <tool_call> tag "
                                       "and end with a closing </tool_call> tag."};

// As in Jinja, what is no object has no fields, and a null field is there.
json::Value field(const json::Value& value, std::string_view key) {
  return value.is_object() ? value[key] : json::Value();
}
bool is_defined(const json::Value& value) { return value.type() != json::Value::Type::absent; }

void write_tag(PromptWriter& out, std::string_view name, std::string_view content) {
  out.markup("\n<").text(name).markup(">").text(content).markup("</").text(name).markup(">");
}

void write_description(PromptWriter& out, const json::Value& owner) {
  const json::Value description = field(owner, "description");
  if (is_defined(description)) write_tag(out, "description", python::strip(python::str(description)));
}

void write_other_fields(PromptWriter& out, const json::Value& owner,
                        std::initializer_list<std::string_view> written) {
  if (!owner.is_object()) return;
  for (const auto& [key, value] : owner.members()) {
    if (std::ranges::count(written, key) == 0) write_tag(out, key, python::json_or_str(value));
  }
}

void write_parameter(PromptWriter& out, std::string_view name, const json::Value& schema) {
  write_tag(out.markup("\n<parameter>"), "name", name);
  if (const json::Value type = field(schema, "type"); is_defined(type))
    write_tag(out, "type", python::str(type));
  write_description(out, schema);
  write_other_fields(out, schema, {"name", "type", "description"});
  out.markup("\n</parameter>");
}

void write_tool(PromptWriter& out, const json::Value& tool) {
  const json::Value function = is_defined(field(tool, "function")) ? tool["function"] : tool;
  write_tag(out.markup("\n<function>"), "name", python::str(field(function, "name")));
  write_description(out, function);

  const json::Value parameters = field(function, "parameters");
  out.markup("\n<parameters>");
  if (const json::Value properties = field(parameters, "properties"); properties.is_object()) {
    for (const auto& [name, schema] : properties.members()) write_parameter(out, name, schema);
  }
  write_other_fields(out, parameters, {"type", "properties"});
  out.markup("\n</parameters>");

  write_other_fields(out, function, {"type", "name", "description", "parameters"});
  out.markup("\n</function>");
}

void write_system(PromptWriter& out, const Chat& chat) {
  const Message& first = chat.messages.front();
  if (first.speaker == Speaker::system) {
    out.open(Speaker::system).text(first.content);
  } else if (!chat.tools.empty()) {
    out.open(Speaker::system)
        .markup("You are Qwen, a helpful AI assistant that can interact with a computer to solve tasks.");
  } else {
    return;
  }
  if (!chat.tools.empty()) {
    out.markup("\n\n# Tools\n\nYou have access to the following tools:\n\n<tools>");
    for (const std::string& tool : chat.tools) write_tool(out, json::Document(tool, "a tool").root());
    out.markup("\n</tools>");
    write_call_instructions(out, kCallWording);
  }
  out.close();
}

void write_calls(PromptWriter& out, const Message& message, const ChatTraits& traits) {
  out.markup("<|im_start|>assistant");
  if (const std::string_view content = python::strip(message.content); !content.empty()) {
    out.markup("\n").text(content).markup("\n");
  }
  for (const ToolCall& call : message.tool_calls) write_tagged_call(out.markup("\n"), call, traits);
  out.close();
}

}  // namespace

void write_qwen3_coder(PromptWriter& out, const Chat& chat, const ChatTraits& traits) {
  write_system(out, chat);
  out.save_point();
  const auto messages =
      std::span(chat.messages).subspan(chat.messages.front().speaker == Speaker::system ? 1 : 0);
  for (size_t i = 0; i < messages.size(); ++i) {
    const Message& message = messages[i];
    if (message.speaker == Speaker::tool) {
      if (i > 0 && messages[i - 1].speaker != Speaker::tool) out.open(Speaker::user);
      out.markup("<tool_response>\n").text(message.content).markup("\n</tool_response>\n");
      if (i + 1 == messages.size() || messages[i + 1].speaker != Speaker::tool) out.close();
    } else if (message.speaker == Speaker::assistant && !message.tool_calls.empty()) {
      write_calls(out, message, traits);
    } else {
      out.turn(message.speaker, message.content);
    }
  }
}

}  // namespace strata
