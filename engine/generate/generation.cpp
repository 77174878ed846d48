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

double milliseconds(Clock::duration duration) {
  return std::chrono::duration<double, std::milli>(duration).count();
}

}  // namespace

Generation::Generation(const Request& request, const Lexicon& lexicon, PromptCache& prompts,
                       const EventSink& sink)
    : request_(request),
      prompts_(prompts),
      sink_(sink),
      penalties_(request),
      reply_(request, lexicon),
      text_(request.prompt),
      next_token_{.sampler = sampler_for(request)},
      progress_{.started = Clock::now(),
                .prompt_tokens = static_cast<int>(request.prompt.size()),
                .max_tokens = request.max_tokens},
      prompt_end_(progress_.started),
      last_step_end_(progress_.started) {}

Generation::~Generation() {
  if (rows_.empty()) {
    prompts_.release();
  } else {
    prompts_.lose_sequence();
  }
}

// The last token is always read, for its logits.
void Generation::start(int chunk_tokens) {
  if (uses_cache()) {
    positions_read_ = prompts_.resume(std::span(text_).first(text_.size() - 1), request_.save_points);
  }
  progress_.cached_tokens = progress_.prompt_tokens_read = positions_read_;
  plan_ = plan_reading({.prompt_tokens = progress_.prompt_tokens,
                        .reused_tokens = positions_read_,
                        .chunk_tokens = chunk_tokens,
                        .keeps_states = uses_cache() && prompts_.needs_states(),
                        .save_points = request_.save_points});
}

// Beyond the prompt, a step reads the token that the last one chose.
PromptStep Generation::planned(size_t step) const {
  return step < plan_.size() ? plan_[step] : PromptStep{.to = positions_read_ + 1};
}

Step Generation::next_step(int chunk_tokens) {
  if (plan_.empty()) start(chunk_tokens);
  // Only now, so that the last step's token is on its way while the state is copied.
  if (steps_done_ > 0 && planned(steps_done_ - 1).keep) prompts_.keep(text_read());

  const PromptStep step = planned(steps_done_);
  prompts_.before_step(positions_read_, step.to);
  scores_.clear();
  if (request_.score_prompt) scores_.reserve(step.to - positions_read_);  // The rows point into it.
  if (step.to >= progress_.prompt_tokens && request_.max_tokens > 0) {
    next_token_.adjustments = penalties_.adjustments();
    reply_.steer(next_token_);
  }
  for (int position = positions_read_; position < step.to; ++position) {
    rows_.push_back({.sequence = PromptCache::kSequence,
                     .text = std::span(text_).first(position + 1),
                     .readout = readout_at(position)});
  }
  const PromptStep following = planned(steps_done_ + 1);
  return {.rows = rows_,
          .prefill = step.prefill,
          .next_chunk = std::span(text_).first(following.prefill ? following.to : 0)};
}

Readout* Generation::readout_at(int position) {
  if (position + 1 < progress_.prompt_tokens) {
    if (!request_.score_prompt) return nullptr;
    const Sampler given{.top_logprobs = request_.top_logprobs.value_or(0), .given = text_[position + 1]};
    return &scores_.emplace_back(Readout{.sampler = given});
  }
  return request_.max_tokens == 0 ? nullptr : &next_token_;
}

void Generation::advance() {
  positions_read_ += static_cast<int>(rows_.size());
  rows_.clear();
  ++steps_done_;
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

const Choice& Generation::checked_choice(const Readout& readout) {
  if (readout.choice.chosen.token == kNoToken) {
    prompts_.distrust();
    throw Error("the model's logits are not finite; if this happens again, its file may be damaged");
  }
  return readout.choice;
}

void Generation::emit_prompt_scores() {
  PromptScores event;
  event.tokens.reserve(scores_.size());
  for (const Readout& score : scores_) event.tokens.push_back(checked_choice(score));
  sink_(std::move(event));
}

void Generation::accept(const Choice& choice) {
  Delta delta = reply_.accept(choice);
  const Token token = delta.token.chosen.token;
  text_.push_back(token);
  penalties_.count_generated(token);
  progress_.generated_tokens = reply_.tokens();
  finish_reason_ = reply_.finish_reason();
  sink_(std::move(delta));
}

void Generation::keep_progress() {
  if (!uses_cache()) return;
  prompts_.keep(text_read());
  prompts_.get_ready();
}

Finished Generation::finished() const {
  return {.reason = finish_reason_.value_or(FinishReason::length),
          .stop_string = reply_.stop_string(),
          .timings = timings()};
}

Timings Generation::timings() const {
  return {.prompt_tokens = progress_.prompt_tokens_read,
          .cached_tokens = progress_.cached_tokens,
          .generated_tokens = progress_.generated_tokens,
          .reasoning_tokens = reply_.reasoning_tokens(),
          .prompt_ms = milliseconds(prompt_end_ - progress_.started),
          .generated_ms = milliseconds(last_step_end_ - prompt_end_)};
}

void run_step(Generation& generation, Backend& backend) {
  const Step step = generation.next_step(backend.chunk_tokens());
  if (!step.next_chunk.empty()) backend.expect_chunk(step.next_chunk, step.rows.back().position() + 1);
  if (step.prefill) {
    backend.prefill(step.rows);
  } else {
    backend.decode(step.rows);
  }
  generation.advance();
}

}  // namespace strata
