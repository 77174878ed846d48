#include "engine/generate/generation.h"

#include <algorithm>
#include <random>
#include <utility>

#include "engine/base/error.h"

namespace strata {
namespace {

// Anything colder is greedy in effect, and dividing a logit by it could overflow.
constexpr float kColdestTemperature = 1e-6F;

uint64_t random_seed() {
  std::random_device device;
  return std::uniform_int_distribution<uint64_t>()(device);
}

Sampler sampler_for(const Request& request) {
  const SamplingOptions& options = request.sampling;
  return {.temperature = options.temperature < kColdestTemperature ? 0 : options.temperature,
          .top_k = options.top_k,
          .top_p = options.top_p,
          .min_p = options.min_p,
          .seed = request.seed ? *request.seed : random_seed(),
          .top_logprobs = request.top_logprobs.value_or(-1)};
}

const Choice& checked_choice(const Readout& readout) {
  if (readout.choice.chosen.token == kNoToken) {
    throw Error("the model's logits are not finite; if this happens again, its file may be damaged");
  }
  return readout.choice;
}

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

}  // namespace

Generation::Generation(const Request& request, const Tokenizer& tokenizer, const EventSink& sink)
    : request_(request),
      tokenizer_(tokenizer),
      sink_(sink),
      penalties_(request),
      parser_(request.reasoning, request.stop_strings),
      text_(request.prompt),
      next_token_{.sampler = sampler_for(request)},
      progress_{.started = Clock::now(),
                .prompt_tokens = static_cast<int>(request.prompt.size()),
                .max_tokens = request.max_tokens},
      prompt_end_(progress_.started),
      last_step_end_(progress_.started) {}

Step Generation::next_step(int chunk_tokens) {
  const bool prefill =
      positions_read_ < progress_.prompt_tokens && progress_.prompt_tokens > kShortPromptTokens;
  const int unread = static_cast<int>(text_.size()) - positions_read_;
  const int count = std::min(unread, prefill ? chunk_tokens : kMaxWindow);

  rows_.clear();
  scores_.clear();
  if (request_.score_prompt) scores_.reserve(count);  // The rows point into it.
  for (int position = positions_read_; position < positions_read_ + count; ++position) {
    rows_.push_back({.text = std::span(text_).first(position + 1), .readout = readout_at(position)});
  }
  return {.rows = rows_, .prefill = prefill};
}

Readout* Generation::readout_at(int position) {
  if (position + 1 < progress_.prompt_tokens) {
    if (!request_.score_prompt) return nullptr;
    const Sampler given{.top_logprobs = request_.top_logprobs.value_or(0), .given = text_[position + 1]};
    return &scores_.emplace_back(Readout{.sampler = given});
  }
  if (request_.max_tokens == 0) return nullptr;
  next_token_.adjustments = penalties_.adjustments();
  return &next_token_;
}

void Generation::advance() {
  positions_read_ += static_cast<int>(rows_.size());
  last_step_end_ = Clock::now();
  if (positions_read_ <= progress_.prompt_tokens) {
    progress_.prompt_tokens_read = positions_read_;
    prompt_end_ = last_step_end_;
  }

  if (!scores_.empty()) emit_prompt_scores();
  if (positions_read_ < progress_.prompt_tokens) return;
  if (request_.max_tokens == 0) {
    finish_reason_ = FinishReason::length;
  } else {
    accept(checked_choice(next_token_));
  }
}

void Generation::emit_prompt_scores() {
  PromptScores event;
  event.tokens.reserve(scores_.size());
  for (const Readout& score : scores_) event.tokens.push_back(checked_choice(score));
  sink_(std::move(event));
}

void Generation::accept(const Choice& choice) {
  const Token token = choice.chosen.token;
  text_.push_back(token);
  penalties_.count_generated(token);
  ++progress_.generated_tokens;

  Delta delta{.token = choice};
  if (!request_.ignore_eos && tokenizer_.is_stop(token)) {
    finish_reason_ = FinishReason::stop_token;
  } else {
    if (!tokenizer_.is_control(token)) parser_.feed(tokenizer_.bytes(token), delta.text);
    if (progress_.generated_tokens == request_.max_tokens) finish_reason_ = FinishReason::length;
  }
  if (finish_reason_) parser_.finish(delta.text);
  if (parser_.met_stop_string()) finish_reason_ = FinishReason::stop_string;
  sink_(std::move(delta));
}

Timings Generation::timings() const {
  return {.prompt_tokens = progress_.prompt_tokens_read,
          .generated_tokens = progress_.generated_tokens,
          .prompt_ms = milliseconds(prompt_end_ - progress_.started),
          .generated_ms = milliseconds(last_step_end_ - prompt_end_)};
}

}  // namespace strata
