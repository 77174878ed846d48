// POST /v1/messages: what comes in.
#include <map>
#include <set>
#include <utility>

#include "daemon/api/anthropic.h"
#include "daemon/api/conversation.h"
#include "daemon/api/fields.h"
#include "daemon/api/history.h"
#include "daemon/api/unsupported.h"

namespace strata::api {
namespace {

using json::Value;

// The request's tools, with those that its messages add and without those that they remove.
class MessagesTools {
 public:
  explicit MessagesTools(const Value& list) {
    if (list) tools_ = list.items();
  }

  // Follows a tool_addition or a tool_removal, and returns what the model reads in its place.
  std::string change(const Value& block) {
    const Value tool = block["tool"];
    const bool adds = block["type"].text() == "tool_addition";
    const bool defines = adds && tool["type"].text() == "tool_definition";
    if (!defines && tool["type"].text() != "tool_reference")
      unsupported(tool, "only the client's own tools can be called");
    const std::string_view name = (defines ? tool["definition"] : tool)["name"].text();
    if (defines) definitions_[name] = tool["definition"];
    adds ? void(removed_.erase(name)) : void(removed_.insert(name));
    return adds ? tool_note(name) : fmt::format("The tool {} can no longer be called.", name);
  }

  // A tool of Anthropic's own has a type and no schema. Beside the client's tools it is left out. Alone, it
  // is what the request is for, and the model would make its results up.
  void add_to(ToolSet& set) {
    bool has_own = false;
    const auto add = [&](const Value& tool) {
      if (!tool["input_schema"] && tool["type"].text_or("custom") != "custom") return;
      has_own = true;
      if (!removed_.contains(tool["name"].text())) set.add_function(tool, tool["input_schema"]);
    };
    for (const Value& tool : tools_) {
      if (!definitions_.contains(tool["name"].text_or(""))) add(tool);
    }
    for (const auto& [name, definition] : definitions_) add(definition);
    if (!has_own && !tools_.empty())
      unsupported(tools_[0], "only the client's own tools, each with an input_schema, can be called");
  }

 private:
  std::vector<Value> tools_;
  std::map<std::string_view, Value> definitions_;
  std::set<std::string_view> removed_;
};

// A template has no field for a failure, so the text says it, unless it does already.
Content read_result(const Value& block) {
  Content content = block["content"] ? read_content(block["content"]) : Content();
  if (!block["is_error"].flag_or(false) && block["status"].text_or("") != "failed") return content;
  std::erase_if(content.parts,
                [](const Content::Part& part) { return part.text.empty() && !part.attachment; });
  if (content.empty() || content.parts[0].attachment)
    content.parts.insert(content.parts.begin(), Content::Part());
  std::string& text = content.parts[0].text;
  if (!text.starts_with("Error") && !text.starts_with("<tool_use_error>")) text.insert(0, "Error: ");
  return content;
}

void read_blocks(text::Role role, const Value& blocks, History& history, MessagesTools& tools) {
  Content content;
  bool has_results = false;
  for (const Value& block : blocks.items()) {
    const std::string_view type = block["type"].text();
    if (type == "tool_result" && role == text::Role::user) {
      history.add_result(block["tool_use_id"].text_or(""), read_result(block));
      has_results = true;
    } else if (type == "tool_addition" || type == "tool_removal") {
      content.parts.push_back({tools.change(block)});
    } else {
      content.add(block);
    }
  }
  if (!has_results || !content.empty()) history.add(role, std::move(content), /*aside=*/has_results);
}

void read_assistant_blocks(const Value& blocks, History& history) {
  for (const Value& block : blocks.items()) {
    const std::string_view type = block["type"].text();
    if (type == "thinking") {
      history.add_reasoning(block["thinking"].text());
    } else if (type == "tool_use") {
      history.add_call(block["id"].text_or(""),
                       {std::string(block["name"].text()), read_arguments(block["input"])});
    } else if (type != "redacted_thinking") {
      Content content;
      content.add(block);
      history.add_answer(content.only_text());
    }
  }
}

void read_message(const Value& message, History& history, MessagesTools& tools) {
  const std::string_view name = message["role"].text();
  const Value content = message["content"];
  refuse_chat_calls(message, "send calls as tool_use blocks");
  if (name == "assistant")
    return content.is_array() ? read_assistant_blocks(content, history)
                              : history.add_answer(read_paragraphs(content));
  if (name != "user" && name != "system") message["role"].reject("user, assistant or system");
  const text::Role role = name == "user" ? text::Role::user : text::Role::system;
  content.is_array() ? read_blocks(role, content, history, tools) : history.add(role, read_content(content));
}

ToolChoice read_tool_choice(const Value& source, const ToolSet& tools) {
  ToolChoice choice{.parallel = !source["disable_parallel_tool_use"].flag_or(false)};
  const std::string_view type = source["type"].text();
  if (type == "none") {
    choice.mode = ToolChoice::Mode::none;
  } else if (type == "any") {
    choice.mode = ToolChoice::Mode::required;
  } else if (type == "tool") {
    choice = {.mode = ToolChoice::Mode::required, .parallel = false};
    choice.allow(tools, source["name"]);
  } else if (type != "auto") {
    source["type"].reject("auto, any, tool or none");
  }
  return choice;
}

Conversation read_conversation(const Value& body, const serve::ServedModel& model, const Defaults& defaults) {
  History history(body);
  MessagesTools tools = read_field(body, "tools", [](const Value& list) { return MessagesTools(list); });

  Conversation conversation(model, defaults);
  conversation.chat.enable_thinking =
      defaults.thinking.value_or(false);  // As at Anthropic, until it is asked for.
  read_field(body, "messages", [&](const Value& messages) {
    for (const Value& message : messages.items()) read_message(message, history, tools);
    conversation.chat.messages = history.take(conversation.attachments);
    if (messages.size() == 0 || conversation.chat.messages.empty()) throw Error("messages must not be empty");
  });
  read_continuation(body, /*by_default=*/true, conversation.chat);
  read_thinking(body, conversation);
  read_field(body, "tools", [&](const Value& /*list*/) { tools.add_to(conversation.tools); });
  if_given(body, "tool_choice",
           [&](const Value& choice) { conversation.choice = read_tool_choice(choice, conversation.tools); });
  if_given(body, "parallel_tool_calls",
           [&](const Value& flag) { conversation.choice.parallel &= flag.flag(); });
  return conversation;
}

// Claude Code finds the two counts by these very words, and then shortens the conversation.
void check_length(const serve::Request& request, int context) {
  const auto tokens = std::ssize(request.prompt);
  if (tokens < context) return;
  throw serve::RequestError(serve::RequestError::Kind::context_overflow,
                            fmt::format("prompt is too long: {} tokens > {} maximum", tokens,
                                        tokens == context ? context - 1 : context));
}

}  // namespace

Call read_messages(const Value& body, const serve::ServedModel& model, const Defaults& defaults) {
  refuse_unsupported(body, Route::messages);
  Conversation conversation = read_conversation(body, model, defaults);
  serve::Request request = make_request(conversation, body, model);
  check_length(request, model.context);
  auto reply = make_messages_reply(model, request);
  return {.requests = {std::move(request)},
          .stream = read_flag(body, "stream"),
          .translator = std::move(reply),
          .omissions = read_omissions(body, conversation),
          .error_form = ErrorForm::anthropic};
}

std::string count_message_tokens(const Value& body, const serve::ServedModel& model,
                                 const Defaults& defaults) {
  return json::Writer()
      .begin_object()
      .field("input_tokens", count_tokens(read_conversation(body, model, defaults), body, model))
      .end()
      .take();
}

}  // namespace strata::api
