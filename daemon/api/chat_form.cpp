#include "daemon/api/chat_form.h"

#include <utility>

#include "daemon/api/fields.h"
#include "daemon/api/history.h"
#include "daemon/api/openai_reply.h"

namespace strata::api {
namespace {

using json::Value;

text::ToolCall read_function(const Value& function) {
  return {std::string(function["name"].text()), read_arguments(function["arguments"])};
}

text::ToolCall read_tool_call(const Value& call) {
  if (const Value custom = call["custom"]) {
    return {std::string(custom["name"].text()), free_text_arguments(custom["input"].text())};
  }
  return read_function(call["function"]);
}

void read_assistant_fields(const Value& source, History& history) {
  for (const char* name : {"reasoning_content", "reasoning", "thinking"}) {
    if (!source[name]) continue;
    history.add_reasoning(source[name].text());
    break;
  }
  if (const Value refusal = source["refusal"]) history.add_answer(refusal.text());
  if (const Value calls = source["tool_calls"]; calls && calls.size() > 0) {
    for (const Value& call : calls.items()) history.add_call(call["id"].text_or(""), read_tool_call(call));
  } else if (const Value function = source["function_call"]) {
    history.add_call("", read_function(function));
  }
}

void read_message(const Value& source, Route route, History& history) {
  const std::string_view name = source["role"].text();
  const std::optional<text::Role> role = text::role_named(name == "function" ? "tool" : name);
  if (!role) source["role"].reject("system, developer, user, assistant or tool");

  // Ollama's clients leave out an empty content. The chat templates put nothing between the parts.
  const bool needs_content = route == Route::chat && *role != text::Role::assistant;
  Content content =
      source["content"] || needs_content ? read_content(source["content"], /*apart=*/false) : Content();
  content.start_with_images(source["images"]);
  if (*role == text::Role::tool)
    return history.add_result(source["tool_call_id"].text_or(""), std::move(content));
  history.add(*role, std::move(content));
  history.name_last(source["name"].text_or(""));
  if (*role == text::Role::assistant) read_assistant_fields(source, history);
}

void read_tool(const Value& tool, ToolSet& tools) {
  const std::string_view type = tool["type"].text_or("function");
  if (type == "custom") return tools.add_free_text(tool["custom"]);
  if (type != "function") tool["type"].reject("function or custom");
  tools.add_function(tool["function"], tool["function"]["parameters"], /*space=*/{}, tool);
}

json::Writer& begin_entry(json::Writer& out, const text::Tokenizer& tokenizer, const TokenLogprob& entry) {
  out.begin_object()
      .field("token", token_name(tokenizer, entry.token))
      .field("logprob", reported_logprob(entry));
  out.key("bytes").begin_array();
  for (const char byte : tokenizer.bytes(entry.token)) out.value(static_cast<uint8_t>(byte));
  return out.end();
}

}  // namespace

Conversation read_chat_conversation(const Value& body, Route route, const serve::ServedModel& model,
                                    const Defaults& defaults) {
  Conversation conversation(model, defaults);
  History history(body);
  const bool is_prefix = read_field(body, "messages", [&](const Value& list) {
    const std::vector<Value> messages = list.items();
    if (messages.empty()) throw Error("messages must not be empty");
    for (const Value& message : messages) read_message(message, route, history);
    conversation.chat.messages = history.take(conversation.attachments);
    return messages.back()["prefix"].flag_or(route == Route::ollama_chat);
  });
  read_continuation(body, is_prefix, conversation.chat);
  read_thinking(body, conversation);
  if_given(body, "tools", [&](const Value& tools) {
    for (const Value& tool : tools.items()) read_tool(tool, conversation.tools);
  });
  conversation.choice = read_openai_tool_choice(body, conversation.tools);
  return conversation;
}

std::optional<int> read_chat_logprobs(const Value& body) {
  const bool wanted = read_flag(body, "logprobs");
  return read_field(body, "top_logprobs", [&](const Value& top) {
    const int count = top ? static_cast<int>(top.integer(0, kMaxTopLogprobs)) : 0;
    if (count > 0 && !wanted) throw Error("top_logprobs needs logprobs to be true");
    return wanted ? std::optional(count) : std::nullopt;
  });
}

void write_chat_logprobs(json::Writer& out, const text::Tokenizer& tokenizer,
                         std::span<const Choice> tokens) {
  out.begin_array();
  for (const Choice& choice : tokens) {
    begin_entry(out, tokenizer, choice.chosen).key("top_logprobs").begin_array();
    for (const TokenLogprob& other : alternatives(choice)) begin_entry(out, tokenizer, other).end();
    out.end().end();
  }
  out.end();
}

}  // namespace strata::api
