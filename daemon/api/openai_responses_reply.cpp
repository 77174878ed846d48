// POST /v1/responses: what goes out.
#include <ctime>
#include <utility>

#include "daemon/api/block_reply.h"
#include "daemon/api/openai.h"
#include "engine/base/unique_id.h"

namespace strata::api {
namespace {

using Kind = Block::Kind;

// The fields of a request that its response repeats, each with the JSON for when it is absent.
constexpr std::pair<const char*, const char*> kEchoed[] = {
    {"instructions", "null"},
    {"max_output_tokens", "null"},
    {"metadata", "{}"},
    {"parallel_tool_calls", "true"},
    {"reasoning", "null"},
    {"temperature", "null"},
    {"text", R"({"format":{"type":"text"}})"},
    {"tool_choice", R"("auto")"},
    {"tools", "[]"},
    {"top_p", "null"},
};

std::string_view status_of(const Block& block) {
  if (block.state == Block::State::open) return "in_progress";
  return block.state == Block::State::complete ? "completed" : "incomplete";
}

std::string_view status_of(const serve::Finished& finished) {
  return finished.reason == serve::FinishReason::length ? "incomplete" : "completed";
}

std::string_view part_type(const Block& block) {
  return block.kind == Kind::answer ? "output_text" : "reasoning_text";
}

void write_part(json::Writer& out, const Block& block) {
  out.begin_object().field("type", part_type(block)).field("text", block.text);
  if (block.kind == Kind::answer) out.key("annotations").raw("[]");
  out.end();
}

void write_responses_usage(json::Writer& out, const serve::Timings& timings) {
  out.key("usage").begin_object().field("input_tokens", timings.prompt_tokens);
  out.key("input_tokens_details").begin_object();
  out.field("cached_tokens", timings.cached_tokens).field("cache_write_tokens", 0).end();
  out.field("output_tokens", timings.generated_tokens);
  out.key("output_tokens_details").begin_object().field("reasoning_tokens", timings.reasoning_tokens).end();
  out.field("total_tokens", timings.prompt_tokens + timings.generated_tokens).end();
}

class ResponseReply final : public BlockReply {
 public:
  ResponseReply(const serve::ServedModel& model, const json::Value& body, ToolSet tools, bool has_tool_search)
      : model_(model), tools_(std::move(tools)), has_tool_search_(has_tool_search) {
    for (const auto& [name, absent] : kEchoed)
      echoed_.emplace_back(name, body[name] ? body[name].dump() : absent);
  }

  std::string stream_opening() override {
    const std::string created = progress("response.created");
    return created + keep_alive();
  }

  // Codex CLI does not count a comment as a sign of life.
  std::string keep_alive() override { return progress("response.in_progress"); }

 private:
  std::string on_open(const Block& block) override {
    const std::string added = item_event("response.output_item.added", block);
    return block.kind == Kind::call ? added : added + part_event("response.content_part.added", block);
  }

  // A free text has to be taken out of its JSON, so it comes in one piece at the end.
  std::string on_growth(const Block& block, std::string_view piece) override {
    return is_free_text(block) || is_search(block) ? "" : text_event(block, "delta", "delta", piece);
  }

  std::string on_close(const Block& block) override {
    std::string events;
    if (is_free_text(block)) {
      const std::string input = free_text_input(block.text);
      events += text_event(block, "delta", "delta", input);
      events += text_event(block, "done", "input", input);
    } else if (!is_search(block)) {
      events += text_event(block, "done", block.kind == Kind::call ? "arguments" : "text", block.text);
    }
    if (block.kind != Kind::call) events += part_event("response.content_part.done", block);
    return events + item_event("response.output_item.done", block);
  }

  std::string on_finish(const serve::Finished& finished) override {
    NamedEvent out = begin_event(fmt::format("response.{}", status_of(finished)));
    out.key("response").raw(body(finished));
    return out.finish();
  }

  std::string on_failure(const serve::RequestError& error) override {
    const bool overflow = error.kind() == serve::RequestError::Kind::context_overflow;
    NamedEvent out = begin_event("response.failed");
    begin_response(out.key("response"), "failed", blocks()).key("error").begin_object();
    out.field("code", overflow ? "context_length_exceeded" : "server_error").field("message", error.what());
    out.end().end();
    return out.finish();
  }

  [[nodiscard]] std::string body(const serve::Finished& finished) const override {
    json::Writer out;
    begin_response(out, status_of(finished), blocks()).field("error", nullptr).key("incomplete_details");
    out.raw(finished.reason == serve::FinishReason::length ? R"({"reason":"max_output_tokens"})" : "null");
    write_responses_usage(out, finished.timings);
    return out.end().take();
  }

  // Events

  NamedEvent begin_event(std::string_view type) {
    NamedEvent out(type);
    out.field("sequence_number", events_++);
    return out;
  }

  NamedEvent begin_event_within(std::string_view type, const Block& block) {
    NamedEvent out = begin_event(type);
    out.field("item_id", item_id(block, last_index())).field("output_index", last_index());
    if (block.kind != Kind::call) out.field("content_index", 0);
    return out;
  }

  std::string progress(std::string_view type) {
    NamedEvent out = begin_event(type);
    begin_response(out.key("response"), "in_progress", {}).end();
    return out.finish();
  }

  std::string item_event(std::string_view type, const Block& block) {
    NamedEvent out = begin_event(type);
    write_item(out.field("output_index", last_index()).key("item"), block, last_index());
    return out.finish();
  }

  std::string part_event(std::string_view type, const Block& block) {
    NamedEvent out = begin_event_within(type, block);
    write_part(out.key("part"), block);
    return out.finish();
  }

  std::string text_event(const Block& block, std::string_view step, std::string_view name,
                         std::string_view text) {
    const std::string_view subject = block.kind != Kind::call ? part_type(block)
                                     : is_free_text(block)    ? "custom_tool_call_input"
                                                              : "function_call_arguments";
    NamedEvent out = begin_event_within(fmt::format("response.{}.{}", subject, step), block);
    out.field(name, text);
    if (block.kind == Kind::answer) out.key("logprobs").raw("[]");
    return out.finish();
  }

  // Objects

  json::Writer& begin_response(json::Writer& out, std::string_view status,
                               std::span<const Block> output) const {
    out.begin_object().field("id", "resp_" + id_).field("object", "response").field("created_at", created_);
    out.field("status", status).field("model", model_.name).field("store", false);
    for (const auto& [name, value] : echoed_) out.key(name).raw(value);
    out.key("output").begin_array();
    for (size_t index = 0; index < output.size(); ++index) write_item(out, output[index], index);
    return out.end();
  }

  void write_item(json::Writer& out, const Block& block, size_t index) const {
    out.begin_object().field("id", item_id(block, index)).field("status", status_of(block));
    if (block.kind == Kind::call) {
      write_call(out.field("call_id", fmt::format("call_{}_{}", id_, index)), block);
    } else {
      if (block.kind == Kind::answer) out.field("type", "message").field("role", "assistant");
      if (block.kind == Kind::reasoning) out.field("type", "reasoning").key("summary").raw("[]");
      out.key("content").begin_array();
      if (block.state != Block::State::open) write_part(out, block);
      out.end();
    }
    out.end();
  }

  void write_call(json::Writer& out, const Block& block) const {
    if (is_search(block)) {
      out.field("type", "tool_search_call").field("execution", "client").key("arguments");
      out.raw(block.state == Block::State::complete ? block.text : "{}");
      return;
    }
    const ToolName tool = tools_.name_for_client(block.tool);
    out.field("type", tool.free_text ? "custom_tool_call" : "function_call").field("name", tool.name);
    if (!tool.space.empty()) out.field("namespace", tool.space);
    tool.free_text ? out.field("input", free_text_input(block.text)) : out.field("arguments", block.text);
  }

  [[nodiscard]] std::string item_id(const Block& block, size_t index) const {
    const char* prefix = block.kind == Kind::call ? "fc" : block.kind == Kind::answer ? "msg" : "rs";
    return fmt::format("{}_{}_{}", prefix, id_, index);
  }

  [[nodiscard]] bool is_free_text(const Block& block) const {
    return block.kind == Kind::call && tools_.name_for_client(block.tool).free_text;
  }

  [[nodiscard]] bool is_search(const Block& block) const {
    return has_tool_search_ && block.tool == kToolSearch;
  }

  const serve::ServedModel& model_;
  ToolSet tools_;
  bool has_tool_search_;
  std::vector<std::pair<std::string_view, std::string>> echoed_;
  std::string id_ = unique_id();
  int64_t created_ = std::time(nullptr);
  int events_ = 0;
};

}  // namespace

std::shared_ptr<Translator> make_response_reply(const serve::ServedModel& model, const json::Value& body,
                                                ToolSet tools, bool has_tool_search) {
  return std::make_shared<ResponseReply>(model, body, std::move(tools), has_tool_search);
}

}  // namespace strata::api
