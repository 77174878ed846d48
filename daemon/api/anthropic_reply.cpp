// POST /v1/messages: what goes out.
#include "daemon/api/anthropic.h"
#include "daemon/api/block_reply.h"
#include "daemon/api/errors.h"
#include "engine/base/unique_id.h"

namespace strata::api {
namespace {

// Clients drop reasoning that has no signature. Nothing checks it when it comes back.
constexpr std::string_view kSignature = "c3RyYXRh";

std::string_view stop_reason(serve::FinishReason reason) {
  switch (reason) {
    case serve::FinishReason::tool_calls:
      return "tool_use";
    case serve::FinishReason::stop_string:
      return "stop_sequence";
    case serve::FinishReason::length:
      return "max_tokens";
    case serve::FinishReason::stop_token:
      break;
  }
  return "end_turn";
}

void write_stop(json::Writer& out, const serve::Finished& finished) {
  out.field("stop_reason", stop_reason(finished.reason)).key("stop_sequence");
  finished.reason == serve::FinishReason::stop_string ? out.value(finished.stop_string) : out.value(nullptr);
}

void write_anthropic_usage(json::Writer& out, const serve::Timings& timings) {
  out.key("usage").begin_object().field("input_tokens", timings.prompt_tokens - timings.cached_tokens);
  out.field("cache_creation_input_tokens", 0).field("cache_read_input_tokens", timings.cached_tokens);
  out.field("output_tokens", timings.generated_tokens).end();
}

class MessagesReply final : public BlockReply {
 public:
  MessagesReply(const serve::ServedModel& model, const serve::Request& request)
      : model_(model), prompt_tokens_(static_cast<int>(request.prompt.size())) {}

  // How much of the prompt is cached shows only when its turn comes, so the last event corrects the usage.
  std::string stream_opening() override {
    NamedEvent out("message_start");
    begin_message(out.key("message"));
    out.field("stop_reason", nullptr).field("stop_sequence", nullptr);
    write_anthropic_usage(out, {.prompt_tokens = prompt_tokens_});
    out.end();
    return out.finish();
  }

  std::string keep_alive() override { return NamedEvent("ping").finish(); }

 private:
  std::string on_open(const Block& block) override {
    NamedEvent out("content_block_start");
    write_block(out.field("index", last_index()).key("content_block"), block, last_index());
    return out.finish();
  }

  std::string on_growth(const Block& block, std::string_view piece) override {
    if (block.kind == Block::Kind::reasoning) return delta("thinking_delta", "thinking", piece);
    if (block.kind == Block::Kind::answer) return delta("text_delta", "text", piece);
    return delta("input_json_delta", "partial_json", piece);
  }

  std::string on_close(const Block& block) override {
    NamedEvent out("content_block_stop");
    out.field("index", last_index());
    return (block.kind == Block::Kind::reasoning ? delta("signature_delta", "signature", kSignature) : "") +
           out.finish();
  }

  std::string on_finish(const serve::Finished& finished) override {
    NamedEvent out("message_delta");
    write_stop(out.key("delta").begin_object(), finished);
    write_anthropic_usage(out.end(), finished.timings);
    return out.finish() + NamedEvent("message_stop").finish();
  }

  std::string on_failure(const serve::RequestError& error) override {
    return fmt::format("event: error\ndata: {}\n\n", error_response(error, ErrorForm::anthropic).body);
  }

  [[nodiscard]] std::string body(const serve::Finished& finished) const override {
    json::Writer out;
    begin_message(out);
    write_stop(out, finished);
    write_anthropic_usage(out, finished.timings);
    return out.end().take();
  }

  void begin_message(json::Writer& out) const {
    out.begin_object().field("id", "msg_" + id_).field("type", "message").field("role", "assistant");
    out.field("model", model_.name).key("content").begin_array();
    for (size_t index = 0; index < blocks().size(); ++index) write_block(out, blocks()[index], index);
    out.end();
  }

  void write_block(json::Writer& out, const Block& block, size_t index) const {
    out.begin_object();
    if (block.kind == Block::Kind::reasoning) {
      out.field("type", "thinking").field("thinking", block.text);
      out.field("signature", block.state == Block::State::open ? "" : kSignature);
    } else if (block.kind == Block::Kind::answer) {
      out.field("type", "text").field("text", block.text);
    } else {
      out.field("type", "tool_use")
          .field("id", fmt::format("toolu_{}_{}", id_, index))
          .field("name", block.tool);
      out.key("input").raw(block.state == Block::State::complete ? block.text
                                                                 : "{}");  // It must be an object.
    }
    out.end();
  }

  [[nodiscard]] std::string delta(std::string_view type, std::string_view name,
                                  std::string_view piece) const {
    NamedEvent out("content_block_delta");
    out.field("index", last_index()).key("delta").begin_object().field("type", type).field(name, piece).end();
    return out.finish();
  }

  const serve::ServedModel& model_;
  int prompt_tokens_;
  std::string id_ = unique_id();
};

}  // namespace

std::shared_ptr<Translator> make_messages_reply(const serve::ServedModel& model,
                                                const serve::Request& request) {
  return std::make_shared<MessagesReply>(model, request);
}

}  // namespace strata::api
