// POST /v1/chat/completions: messages in; reasoning and an answer out.
#include <algorithm>
#include <array>
#include <utility>

#include "daemon/api/fields.h"
#include "daemon/api/openai.h"
#include "daemon/api/openai_reply.h"
#include "engine/base/strings.h"

namespace strata::api {
namespace {

using json::Value;

std::string read_content(const Value& content) {
  if (content.is_text()) return std::string(content.text());
  if (!content.is_array()) content.reject("a string or a list of text parts");
  std::string text;
  for (const Value& part : content.items()) {
    const std::string_view type = part["type"].text();
    if (type != "text" && type != "refusal") {
      unsupported(part, fmt::format("its type is \"{}\", and only text can be read", printable(type)));
    }
    text += part[type].text();
  }
  return text;
}

ToolCall read_tool_call(const Value& call) {
  const Value function = call["function"];
  const Value arguments = function["arguments"];
  return {.name = std::string(function["name"].text()),
          .arguments = arguments.is_object() ? arguments.dump(json::Spacing::python)
                                             : std::string(arguments.text_or("{}"))};
}

Message read_message(const Value& source) {
  const std::optional<Speaker> speaker = speaker_from_role(source["role"].text());
  if (!speaker) source["role"].reject("system, developer, user, assistant or tool");

  Message message{.speaker = *speaker};
  if (source["content"] || *speaker != Speaker::assistant) message.content = read_content(source["content"]);
  if (*speaker != Speaker::assistant) return message;
  if (const Value reasoning = source["reasoning_content"]) message.reasoning = reasoning.text();
  if (const Value calls = source["tool_calls"]) {
    for (const Value& call : calls.items()) message.tool_calls.push_back(read_tool_call(call));
  }
  return message;
}

void read_effort(const Value& effort, Chat& chat) {
  constexpr std::array<std::string_view, 6> kLevels = {"minimal", "low", "medium", "high", "xhigh", "max"};
  const std::string_view level = effort.text();
  chat.enable_thinking = level != "none";
  if (level == "none") return;
  if (std::ranges::find(kLevels, level) == kLevels.end())
    effort.reject("none, minimal, low, medium, high, xhigh or max");
  chat.reasoning_effort = level;
}

Chat read_chat(const Value& body) {
  Chat chat;
  read_field(body, "messages", [&](const Value& messages) {
    for (const Value& message : messages.items()) chat.messages.push_back(read_message(message));
    if (chat.messages.empty()) throw Error("messages must not be empty");
  });
  if_given(body, "reasoning_effort", [&](const Value& effort) { read_effort(effort, chat); });
  if_given(body, "chat_template_kwargs", [&](const Value& options) {
    if (const Value effort = options["reasoning_effort"]) read_effort(effort, chat);
    if (const Value preserve = options["preserve_thinking"]) chat.preserve_thinking = preserve.flag();
    if (const Value enable = options["enable_thinking"]) chat.enable_thinking = enable.flag();
  });
  return chat;
}

// Calls would come back as plain text. Tools that the model may not call are left out of the prompt.
void refuse_tools(const Value& body, std::string_view list_name, std::string_view choice_name) {
  const Value choice = body[choice_name];
  const std::string_view mode = !choice ? "auto" : choice.is_text() ? choice.text() : "";
  if (mode == "none") return;
  const std::string way_out =
      fmt::format("tool calls are not parsed; leave it out, or set {} to \"none\"", choice_name);
  if_given(body, list_name, [&](const Value& tools) {
    if (!tools.items().empty()) unsupported(tools, way_out);
  });
  if (mode != "auto") if_given(body, choice_name, [&](const Value& value) { unsupported(value, way_out); });
}

void refuse_what_cannot_be_done(const Value& body) {
  refuse_tools(body, "tools", "tool_choice");
  refuse_tools(body, "functions", "function_call");
  if_given(body, "audio", [](const Value& audio) { unsupported(audio, "the model writes only text"); });
  if_given(body, "modalities", [](const Value& modalities) {
    for (const Value& kind : modalities.items()) {
      if (kind.text() != "text") unsupported(kind, "the model writes only text");
    }
  });
}

std::optional<int> read_logprobs(const Value& body) {
  const bool wanted = read_flag(body, "logprobs");
  return read_field(body, "top_logprobs", [&](const Value& top) {
    const int count = top ? static_cast<int>(top.integer(0, kMaxTopLogprobs)) : 0;
    if (count > 0 && !wanted) throw Error("top_logprobs needs logprobs to be true");
    return wanted ? std::optional(count) : std::nullopt;
  });
}

class ChatReply final : public OpenAiReply {
 public:
  ChatReply(const ServedModel& model, const Request& request, const ReplyOptions& options)
      : OpenAiReply(model, request, options, "chatcmpl",
                    options.stream ? "chat.completion.chunk" : "chat.completion") {}

 private:
  void write_content(json::Writer& out, const Stretch& stretch, bool opening) override {
    out.key(streams() ? "delta" : "message").begin_object();
    if (opening) out.field("role", "assistant");
    if (opening || !stretch.text.answer.empty()) out.field("content", stretch.text.answer);
    if (!stretch.text.reasoning.empty()) out.field("reasoning_content", stretch.text.reasoning);
    out.end();
    if (reports_logprobs()) write_logprobs(out, stretch.tokens);
  }

  void write_logprobs(json::Writer& out, std::span<const Choice> tokens) const {
    out.key("logprobs").begin_object().key("content").begin_array();
    for (const Choice& choice : tokens) {
      begin_entry(out, choice.chosen).key("top_logprobs").begin_array();
      for (const TokenLogprob& other : alternatives(choice)) begin_entry(out, other).end();
      out.end().end();
    }
    out.end().end();
  }

  json::Writer& begin_entry(json::Writer& out, const TokenLogprob& entry) const {
    out.begin_object().field("token", token_name(entry.token)).field("logprob", reported_logprob(entry));
    out.key("bytes").begin_array();
    for (const char byte : tokenizer().bytes(entry.token)) out.value(static_cast<uint8_t>(byte));
    return out.end();
  }
};

}  // namespace

Call read_chat_completion(const Value& body, const ServedModel& model) {
  refuse_what_cannot_be_done(body);
  const ReplyOptions options = read_reply_options(body);
  Request request = read_generation_options(body, model);
  request.top_logprobs = read_logprobs(body);

  const Prompt prompt = model.chat_format.render(read_chat(body));
  request.prompt = model.tokenizer.encode(prompt.pieces);
  if (model.chat_format.thinks())
    request.reasoning = prompt.in_thinking ? Reasoning::open : Reasoning::possible;

  auto reply = std::make_shared<ChatReply>(model, request, options);
  return {.request = std::move(request), .stream = options.stream, .translator = std::move(reply)};
}

}  // namespace strata::api
