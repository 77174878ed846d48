// POST /v1/responses: what comes in.
#include <algorithm>
#include <iterator>
#include <map>
#include <utility>

#include "daemon/api/conversation.h"
#include "daemon/api/fields.h"
#include "daemon/api/history.h"
#include "daemon/api/openai.h"
#include "daemon/api/unsupported.h"
#include "engine/base/strings.h"

namespace strata::api {
namespace {

using json::Value;

// The request's tools, and those that its items bring. One that an item brings again replaces the earlier
// one.
class ResponsesTools {
 public:
  // A tool without a name is one that OpenAI runs itself. Clients offer those unasked, so they are left out.
  // Returns the names of the others.
  std::vector<std::string_view> add(const Value& list, bool replaces, std::string_view space = {}) {
    std::vector<std::string_view> names;
    for (const Value& tool : list.items()) {
      const std::string_view type = tool["type"].text();
      if (type == "namespace") {
        std::ranges::copy(add(tool["tools"], replaces, tool["name"].text()), std::back_inserter(names));
      } else if (type == "function" || type == "custom" || is_search(tool)) {
        names.push_back(is_search(tool) ? kToolSearch : tool["name"].text());
        const auto [place, is_new] = places_.try_emplace({space, names.back()}, tools_.size());
        is_new || !replaces ? void(tools_.emplace_back(space, tool))
                            : void(tools_[place->second].second = tool);
      } else if (tool["name"]) {
        tool["type"].reject("function, custom or namespace");
      }
    }
    return names;
  }

  void add_to(ToolSet& set) const {
    for (const auto& [space, tool] : tools_) {
      if (is_search(tool)) {
        json::Writer named;
        named.begin_object()
            .field("name", kToolSearch)
            .field("description", tool["description"].text_or(""))
            .end();
        set.add_function(json::Document(named.str()).root(), tool["parameters"]);
      } else {
        tool["type"].text() == "custom" ? set.add_free_text(tool, space)
                                        : set.add_function(tool, tool["parameters"], space);
      }
    }
  }

  [[nodiscard]] bool has_search() const {
    return std::ranges::any_of(tools_, [](const auto& entry) { return is_search(entry.second); });
  }

 private:
  static bool is_search(const Value& tool) {
    return tool["type"].text() == kToolSearch && tool["execution"].text_or("") == "client";
  }

  std::vector<std::pair<std::string_view, Value>> tools_;  // each with its namespace
  std::map<std::pair<std::string_view, std::string_view>, size_t> places_;
};

ResponsesTools read_tools(const Value& body) {
  ResponsesTools tools;
  if_given(body, "tools", [&](const Value& list) { tools.add(list, /*replaces=*/false); });
  if_given(body, "input", [&](const Value& input) {
    if (!input.is_array()) return;
    for (const Value& item : input.items()) {
      const std::string_view type = item["type"].text_or("");
      if (type == "additional_tools" || type == "tool_search_output")
        tools.add(item["tools"], /*replaces=*/true);
    }
  });
  return tools;
}

std::string search_result(const Value& found) {
  std::string text;
  for (const std::string_view name : ResponsesTools().add(found, /*replaces=*/true))
    append_paragraph(text, tool_note(name));
  return text.empty() ? "No tool was found." : text;
}

void read_message(const Value& item, History& history) {
  const std::optional<text::Role> role = text::role_named(item["role"].text());
  if (!role || role == text::Role::tool) item["role"].reject("system, developer, user or assistant");
  refuse_chat_calls(item, "send calls as items of the type function_call");
  *role == text::Role::assistant ? history.add_answer(read_paragraphs(item["content"]))
                                 : history.add(*role, read_content(item["content"]));
}

void read_item(const Value& item, Conversation& conversation, History& history) {
  const std::string_view type = item["type"].text_or("message");
  const std::string_view call_id = item["call_id"].text_or("");
  const auto add_call = [&](std::string arguments) {
    history.add_call(call_id,
                     {conversation.tools.name_for_model(item["namespace"].text_or(""), item["name"].text()),
                      std::move(arguments)});
  };
  if (type == "message") {
    read_message(item, history);
  } else if (type == "reasoning") {
    const Value parts = item["content"] ? item["content"] : item["summary"];
    if (parts) history.add_reasoning(read_paragraphs(parts));
  } else if (type == "function_call") {
    add_call(read_arguments(item["arguments"]));
  } else if (type == "custom_tool_call") {
    add_call(free_text_arguments(item["input"].text()));
  } else if (type == "function_call_output" || type == "custom_tool_call_output") {
    history.add_result(call_id, read_content(item["output"]));
  } else if (type == "tool_search_call") {
    history.add_call(call_id, {std::string(kToolSearch), read_arguments(item["arguments"])});
  } else if (type == "tool_search_output") {
    history.add_result(call_id, Content(search_result(item["tools"])));
  } else if (type == "current_time_reminder") {
    history.add(text::Role::system, Content(fmt::format("The time is {}.", item["current_time"].text())));
  } else if (type == "configuration_update") {
    for (const auto& [name, value] : item.members()) {
      if (value && name != "type" && name != "id" && name != "reasoning")
        unsupported(value, "set it in the request's own field");
    }
    read_thinking(item, conversation);
  } else if (type == "item_reference") {
    unsupported(item, "nothing is stored; set store to false and send the whole history as input");
  } else if (type != "additional_tools" && type != "web_search_call") {  // The second carries no results.
    unsupported(item, fmt::format("its type is \"{}\"", printable(type)));
  }
}

Conversation read_conversation(const Value& body, const ResponsesTools& tools,
                               const serve::ServedModel& model, const Defaults& defaults) {
  refuse_unsupported(body, Route::responses);
  Conversation conversation(model, defaults);
  read_field(body, "tools", [&](const Value& /*list*/) { tools.add_to(conversation.tools); });
  conversation.choice = read_openai_tool_choice(body, conversation.tools);
  read_thinking(body, conversation);

  History history(body);
  read_field(body, "input", [&](const Value& input) {
    if (input.is_text()) {
      history.add(text::Role::user, read_content(input));
    } else {
      if (!input.is_array()) input.reject("a string or a list of items");
      for (const Value& item : input.items()) read_item(item, conversation, history);
    }
    conversation.chat.messages = history.take(conversation.attachments);
    if (conversation.chat.messages.empty()) throw Error("input must not be empty");
  });
  read_continuation(body, /*by_default=*/false, conversation.chat);
  return conversation;
}

}  // namespace

Call read_response(const Value& body, const serve::ServedModel& model, const Defaults& defaults) {
  if_given(body, "include", [](const Value& extras) {
    for (const Value& extra : extras.items()) {
      if (extra.text() == "message.output_text.logprobs")
        unsupported(extra, "for logprobs, use /v1/chat/completions");
    }
  });
  const ResponsesTools tools = read_tools(body);
  Conversation conversation = read_conversation(body, tools, model, defaults);
  Call call{.requests = {make_request(conversation, body, model)},
            .stream = read_flag(body, "stream"),
            .omissions = read_omissions(body, conversation),
            .streams_overflow = true};
  call.translator = make_response_reply(model, body, std::move(conversation.tools), tools.has_search());
  return call;
}

std::string count_response_tokens(const Value& body, const serve::ServedModel& model,
                                  const Defaults& defaults) {
  json::Writer out;
  out.begin_object().field("object", "response.input_tokens");
  return out
      .field("input_tokens",
             count_tokens(read_conversation(body, read_tools(body), model, defaults), body, model))
      .end()
      .take();
}

}  // namespace strata::api
