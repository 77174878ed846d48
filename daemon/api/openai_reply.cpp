#include "daemon/api/openai_reply.h"

#include <algorithm>
#include <cmath>
#include <ctime>
#include <iterator>
#include <utility>

#include "daemon/api/errors.h"
#include "daemon/api/fields.h"
#include "engine/base/strings.h"
#include "engine/base/unique_id.h"

namespace strata::api {
namespace {

constexpr size_t kMaxChoicesBytes = 32 * kMiB;  // as much as a body

size_t option_bytes(const serve::Request& request) {
  constexpr size_t kMapNodeBytes = 48;
  size_t bytes = request.logit_bias.size() * kMapNodeBytes + request.stop_tokens.size() * sizeof(Token);
  for (const std::string& stop : request.stop_strings) bytes += stop.size();
  return bytes;
}

void add(serve::Timings& totals, const serve::Timings& more, bool with_prompt) {
  if (with_prompt) {
    totals.prompt_tokens += more.prompt_tokens;
    totals.cached_tokens += more.cached_tokens;
    totals.prompt_ms += more.prompt_ms;
  }
  totals.generated_tokens += more.generated_tokens;
  totals.reasoning_tokens += more.reasoning_tokens;
  totals.generated_ms += more.generated_ms;
  totals.drafted_tokens += more.drafted_tokens;
  totals.accepted_tokens += more.accepted_tokens;
}

std::string as_event(std::string_view data) { return fmt::format("data: {}\n\n", data); }

EventSum sum(std::span<const serve::ReplyEvent> events) {
  EventSum stretch;
  for (const serve::ReplyEvent& event : events) {
    if (const auto* scores = std::get_if<serve::PromptScores>(&event)) {
      stretch.prompt_scores.insert(stretch.prompt_scores.end(), scores->tokens.begin(), scores->tokens.end());
    } else if (const auto* delta = std::get_if<serve::Delta>(&event)) {
      stretch.tokens.push_back(delta->token);
      stretch.text.append(delta->pieces);
      std::ranges::copy_if(delta->pieces, std::back_inserter(stretch.calls), [](const tools::Segment& piece) {
        return !std::holds_alternative<tools::Text>(piece);
      });
    } else {
      stretch.finished = std::get_if<serve::Finished>(&event);
    }
  }
  return stretch;
}

void write_openai_usage(json::Writer& out, const serve::Timings& timings) {
  out.key("usage").begin_object();
  out.field("prompt_tokens", timings.prompt_tokens).field("completion_tokens", timings.generated_tokens);
  out.field("total_tokens", timings.prompt_tokens + timings.generated_tokens);
  out.key("prompt_tokens_details").begin_object().field("cached_tokens", timings.cached_tokens).end();
  out.key("completion_tokens_details")
      .begin_object()
      .field("reasoning_tokens", timings.reasoning_tokens)
      .end();
  out.end();
}

void write_timings(json::Writer& out, const serve::Timings& timings) {
  out.key("timings").begin_object();
  out.field("prompt_tokens", timings.prompt_tokens).field("cached_tokens", timings.cached_tokens);
  out.field("prompt_ms", timings.prompt_ms);
  out.field("generated_tokens", timings.generated_tokens).field("generated_ms", timings.generated_ms);
  out.field("drafted_tokens", timings.drafted_tokens).field("accepted_tokens", timings.accepted_tokens);
  out.end();
}

void write_finish_reason(json::Writer& out, const serve::Finished* finished) {
  out.key("finish_reason");
  if (finished == nullptr) {
    out.value(nullptr);
  } else if (finished->reason == serve::FinishReason::tool_calls) {
    out.value("tool_calls");
  } else {
    out.value(finished->reason == serve::FinishReason::length ? "length" : "stop");
  }
}

void write_token_ids(json::Writer& out, std::span<const Choice> tokens) {
  out.key("token_ids").begin_array();
  for (const Choice& choice : tokens) out.value(choice.chosen.token);
  out.end();
}

}  // namespace

ReplyOptions read_reply_options(const json::Value& body) {
  ReplyOptions options{.stream = read_flag(body, "stream"), .token_ids = read_flag(body, "return_token_ids")};
  if_given(body, "stream_options", [&](const json::Value& stream) {
    options.include_usage = stream["include_usage"].flag_or(false);
  });
  if_given(body, body["n"] ? "n" : "n_cmpl",
           [&](const json::Value& count) { options.choices_per_prompt = count.integer(1, kMaxChoices); });
  if_given(body, "best_of", [&](const json::Value& count) {
    if (std::cmp_greater(count.integer(1), options.choices_per_prompt))
      unsupported(count, "it must not be above n");
  });
  return options;
}

std::vector<serve::Request> make_choices(const serve::Request& request,
                                         std::span<const std::vector<Token>> prompts,
                                         size_t choices_per_prompt) {
  const size_t count = prompts.size() * choices_per_prompt;
  if (count > kMaxChoices)
    throw Error("n times the prompts may be {}, not {}; send more requests", kMaxChoices, count);
  size_t bytes = count * option_bytes(request);
  for (const std::vector<Token>& prompt : prompts)
    bytes += choices_per_prompt * prompt.size() * sizeof(Token);
  if (count > 1 && bytes > kMaxChoicesBytes) {
    throw Error(
        "the prompts and options of {} choices would take more than {}; lower n, or send fewer prompts",
        count, format_bytes(kMaxChoicesBytes));
  }

  std::vector<serve::Request> requests(count, request);
  for (size_t index = 0; index < count; ++index) {
    requests[index].prompt = prompts[index / choices_per_prompt];
    if (request.seed) requests[index].seed = *request.seed + index % choices_per_prompt;
  }
  return requests;
}

OpenAiReply::OpenAiReply(const serve::ServedModel& model, const ReplyOptions& options,
                         std::string_view id_prefix, std::string_view object,
                         std::vector<std::unique_ptr<ChoiceWriter>> choices)
    : model_(model),
      options_(options),
      id_(fmt::format("{}-{}", id_prefix, unique_id())),
      object_(object),
      created_(std::time(nullptr)),
      choices_(std::move(choices)) {}

std::string OpenAiReply::stream_opening() {
  std::string events;
  for (size_t choice = 0; choice < choices_.size(); ++choice) events += chunk(choice, {}, /*opening=*/true);
  return events;
}

std::string OpenAiReply::stream_event(size_t choice, const serve::ReplyEvent& event) {
  if (const auto* error = std::get_if<serve::RequestError>(&event))
    return as_event(error_response(*error).body);

  const EventSum stretch = sum({&event, 1});
  const bool has_text =
      !stretch.text.reasoning.empty() || !stretch.text.answer.empty() || !stretch.calls.empty();
  if (!has_text && stretch.finished == nullptr && !options_.logprobs && !options_.token_ids) return {};

  std::string events = chunk(choice, stretch, /*opening=*/false);
  if (finished_ < choices_.size()) return events;
  if (options_.include_usage) events += as_event(end_with_usage(begin_choices()));
  return events + as_event("[DONE]");
}

std::string OpenAiReply::whole(std::span<const Events> choices) {
  json::Writer out = begin_choices();
  for (size_t choice = 0; choice < choices.size(); ++choice)
    write_choice(out, choice, sum(choices[choice]), /*opening=*/true);
  return end_with_usage(std::move(out));
}

json::Writer OpenAiReply::begin_choices() const {
  json::Writer out;
  out.begin_object().field("id", id_).field("object", object_).field("created", created_);
  out.field("model", model_.name).key("choices").begin_array();
  return out;
}

void OpenAiReply::write_choice(json::Writer& out, size_t choice, const EventSum& stretch, bool opening) {
  out.begin_object().field("index", choice);
  choices_[choice]->write_content(out, stretch, opening);
  if (!options_.logprobs) out.field("logprobs", nullptr);
  if (options_.token_ids) write_token_ids(out, stretch.tokens);
  write_finish_reason(out, stretch.finished);
  out.end();
  if (stretch.finished == nullptr) return;
  ++finished_;
  add(totals_, stretch.finished->timings, /*with_prompt=*/choice % options_.choices_per_prompt == 0);
}

std::string OpenAiReply::chunk(size_t choice, const EventSum& stretch, bool opening) {
  json::Writer out = begin_choices();
  write_choice(out, choice, stretch, opening);
  out.end();
  if (stretch.finished != nullptr) write_timings(out, stretch.finished->timings);
  return as_event(out.end().str());
}

std::string OpenAiReply::end_with_usage(json::Writer out) const {
  write_openai_usage(out.end(), totals_);
  write_timings(out, totals_);
  return out.end().take();
}

std::string token_name(const text::Tokenizer& tokenizer, Token token) {
  const std::string_view bytes = tokenizer.bytes(token);
  if (bytes.empty()) return fmt::format("token_id:{}", token);
  if (valid_utf8(bytes) == bytes) return std::string(bytes);
  std::string name = "bytes:";
  for (const char byte : bytes) name += fmt::format("\\x{:02x}", static_cast<uint8_t>(byte));
  return name;
}

float reported_logprob(const TokenLogprob& entry) {
  return std::isfinite(entry.logprob) ? entry.logprob : -9999.0F;
}

std::span<const TokenLogprob> alternatives(const Choice& choice) {
  return {std::begin(choice.top), std::ranges::find(choice.top, kNoToken, &TokenLogprob::token)};
}

}  // namespace strata::api
