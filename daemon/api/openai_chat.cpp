// POST /v1/chat/completions: messages in; reasoning, an answer and tool calls out.
#include <utility>

#include "daemon/api/chat_form.h"
#include "daemon/api/openai.h"
#include "daemon/api/openai_reply.h"
#include "daemon/api/unsupported.h"
#include "engine/base/unique_id.h"

namespace strata::api {
namespace {

using json::Value;

class ChatChoice final : public ChoiceWriter {
 public:
  ChatChoice(const text::Tokenizer& tokenizer, const ReplyOptions& options,
             std::shared_ptr<const ToolSet> tools)
      : tokenizer_(tokenizer),
        streams_(options.stream),
        reports_logprobs_(options.logprobs),
        tools_(std::move(tools)) {}

 private:
  // What the client has yet to hear of a call.
  struct News {
    int index = -1;
    ToolName tool;
    bool starts = false;
    std::string arguments;
  };

  void write_content(json::Writer& out, const EventSum& stretch, bool opening) override {
    const std::vector<News> calls = take_calls(stretch.calls);
    out.key(streams_ ? "delta" : "message").begin_object();
    if (opening) out.field("role", "assistant");
    if (!stretch.text.answer.empty()) {
      out.field("content", stretch.text.answer);
    } else if (opening) {
      out.key("content").raw(calls.empty() ? R"("")" : "null");
    }
    if (!stretch.text.reasoning.empty()) out.field("reasoning_content", stretch.text.reasoning);
    if (!calls.empty()) {
      out.key("tool_calls").begin_array();
      for (const News& call : calls) write_call(out, call);
      out.end();
    }
    out.end();
    if (!reports_logprobs_) return;
    write_chat_logprobs(out.key("logprobs").begin_object().key("content"), tokenizer_, stretch.tokens);
    out.end();
  }

  // A free text has to be taken out of its JSON, so its call waits until it has ended.
  std::vector<News> take_calls(const tools::Segments& pieces) {
    std::vector<News> calls;
    const auto tell = [&] {
      if (!call_.starts && call_.arguments.empty()) return;
      calls.push_back(call_);
      call_ = {call_.index, call_.tool};
    };
    for (const tools::Segment& piece : pieces) {
      if (const auto* started = std::get_if<tools::CallStarted>(&piece)) {
        call_ = {call_.index + 1, tools_->name_for_client(started->name), /*starts=*/true};
      } else if (const auto* arguments = std::get_if<tools::Arguments>(&piece)) {
        call_.arguments += arguments->json;
      } else {
        tell();
      }
    }
    if (!call_.tool.free_text) tell();
    return calls;
  }

  void write_call(json::Writer& out, const News& call) const {
    const char* type = call.tool.free_text ? "custom" : "function";
    out.begin_object();
    if (streams_) out.field("index", call.index);
    if (call.starts) out.field("id", "call_" + unique_id()).field("type", type);
    out.key(type).begin_object();
    if (call.starts) out.field("name", call.tool.name);
    call.tool.free_text ? out.field("input", free_text_input(call.arguments))
                        : out.field("arguments", call.arguments);
    out.end().end();
  }

  const text::Tokenizer& tokenizer_;
  bool streams_;
  bool reports_logprobs_;
  std::shared_ptr<const ToolSet> tools_;
  News call_;
};

}  // namespace

Call read_chat_completion(const Value& body, const serve::ServedModel& model, const Defaults& defaults) {
  refuse_unsupported(body, Route::chat);
  ReplyOptions options = read_reply_options(body);
  Conversation conversation = read_chat_conversation(body, Route::chat, model, defaults);
  serve::Request request = make_request(conversation, body, model);
  request.top_logprobs = read_chat_logprobs(body);
  options.logprobs = request.top_logprobs.has_value();

  const std::vector<Token> prompt = std::exchange(request.prompt, {});
  serve::check_fit(prompt.size(), request.max_tokens, model.context);
  Call call{.requests = make_choices(request, {&prompt, 1}, options.choices_per_prompt),
            .stream = options.stream,
            .omissions = read_omissions(body, conversation)};
  const auto tools = std::make_shared<const ToolSet>(std::move(conversation.tools));
  std::vector<std::unique_ptr<ChoiceWriter>> choices(call.requests.size());
  for (auto& choice : choices) choice = std::make_unique<ChatChoice>(model.tokenizer, options, tools);
  call.translator = std::make_shared<OpenAiReply>(
      model, options, "chatcmpl", options.stream ? "chat.completion.chunk" : "chat.completion",
      std::move(choices));
  return call;
}

}  // namespace strata::api
