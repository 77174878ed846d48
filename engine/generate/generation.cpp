#include "engine/generate/generation.h"

#include <algorithm>
#include <random>
#include <utility>

#include "engine/base/error.h"

namespace strata {
namespace {

// Anything colder is greedy in effect, and dividing a logit by it could overflow.
constexpr float kColdestTemperature = 1e-6F;

// A shorter prefix is read again about as soon as it is copied.
constexpr int kTokensWorthWaitingFor = 128;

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
  if (!started()) return;
  if (rows_.empty()) {
    prompts_.release(sequence_);
  } else {
    prompts_.lose_sequence(sequence_);
  }
}

// The last token is always read, for its logits.
void Generation::start(int chunk_tokens) {
  const PromptCache::Place place =
      prompts_.resume(std::span(text_).first(text_.size() - 1), uses_cache(), request_.save_points);
  sequence_ = place.sequence;
  progress_.cached_tokens = progress_.prompt_tokens_read = positions_kept_ = positions_read_ = place.length;
  plan_ = plan_reading({.prompt_tokens = progress_.prompt_tokens,
                        .reused_tokens = positions_read_,
                        .chunk_tokens = chunk_tokens,
                        .keeps_states = uses_cache() && prompts_.needs_states(),
                        .save_points = request_.save_points});
}

bool Generation::is_reading_for(const Generation& other) const {
  if (!prompts_.can_keep() || !uses_cache() || !other.uses_cache() || steps_done_ > plan_.size())
    return false;
  const std::span<const Token> wanted = other.text().first(other.text().size() - 1);
  const int common = static_cast<int>(std::ranges::mismatch(wanted, request_.prompt).in1 - wanted.begin());
  return std::ranges::any_of(plan_, [&](const PromptStep& step) {
    const bool resumable = !prompts_.needs_states() || (step.keep && step.to <= common);
    return resumable && std::min(step.to, common) - positions_kept_ >= kTokensWorthWaitingFor;
  });
}

// Beyond the prompt, a step reads the token that the last one chose.
PromptStep Generation::planned(size_t step) const {
  return step < plan_.size() ? plan_[step] : PromptStep{.to = positions_read_ + 1};
}

// Without a state, keeping copies nothing, and lets other requests share the prompt before this one ends.
bool Generation::keeps_after(size_t step) const {
  if (!uses_cache() || step >= plan_.size()) return false;
  return prompts_.needs_states() ? plan_[step].keep : plan_[step].prefill || step + 1 == plan_.size();
}

Step Generation::next_step(int chunk_tokens) {
  if (!started()) start(chunk_tokens);
  // Only now, so that the last step's token is on its way while the state is copied.
  if (steps_done_ > 0 && keeps_after(steps_done_ - 1)) {
    prompts_.keep(sequence_, text_read());
    positions_kept_ = positions_read_;
  }

  const PromptStep step = planned(steps_done_);
  prompts_.before_step(sequence_, positions_read_, step.to);
  scores_.clear();
  if (request_.score_prompt) scores_.reserve(step.to - positions_read_);  // The rows point into it.
  if (step.to >= progress_.prompt_tokens && request_.max_tokens > 0) {
    next_token_.adjustments = penalties_.adjustments();
    reply_.steer(next_token_);
  }
  for (int position = positions_read_; position < step.to; ++position)
    rows_.push_back(row_at(position, readout_at(position)));
  const PromptStep following = planned(steps_done_ + 1);
  return {.rows = rows_,
          .prefill = step.prefill,
          .next_chunk = std::span(text_).first(following.prefill ? following.to : 0)};
}

Row Generation::row_at(int position, Readout* readout) const {
  return {.sequence = sequence_,
          .text = std::span(text_).first(position + 1),
          .readout = readout,
          .draft = position >= std::ssize(text())};
}

Readout* Generation::readout_at(int position) {
  if (position + 1 < progress_.prompt_tokens) {
    if (!request_.score_prompt) return nullptr;
    const Sampler given{.top_logprobs = request_.top_logprobs.value_or(0), .given = text_[position + 1]};
    return &scores_.emplace_back(Readout{.sampler = given});
  }
  return request_.max_tokens == 0 ? nullptr : &next_token_;
}

// Null if the drafts cannot be right.
Readout* Generation::readout_after(std::span<const Token> drafts) {
  if (drafts.empty()) return &next_token_;
  auto& [readout, adjustments, mask] = after_drafts_[drafts.size() - 1];
  readout.sampler = next_token_.sampler;
  if (!reply_.steer_ahead(drafts, readout, mask)) return nullptr;
  readout.adjustments = penalties_.adjustments_after(drafts, adjustments);
  return &readout;
}

void Generation::write_drafts(std::span<const Token> drafts) {
  text_.resize(text().size());
  text_.insert(text_.end(), drafts.begin(), drafts.end());
  if (!drafts.empty()) prompts_.before_step(sequence_, positions_read_, static_cast<int>(text_.size()));
}

// With the same seed, position and steering as the row that will check it, so that both draw alike.
std::optional<Row> Generation::row_to_guess(std::span<const Token> drafts) {
  const Readout* readout = readout_after(drafts);
  if (readout == nullptr || readout->sampler.given != kNoToken) return std::nullopt;
  guess_ = *readout;
  guess_.sampler.top_logprobs = 0;
  write_drafts(drafts);
  return Row{.sequence = sequence_, .text = text_, .readout = &guess_};
}

std::span<const Row> Generation::rows_with(std::span<const Token> drafts) {
  write_drafts(drafts);
  rows_.front() = row_at(positions_read_, &next_token_);
  for (int count = 1; count <= std::ssize(drafts); ++count) {
    Readout* readout = readout_after(drafts.first(count));
    if (readout == nullptr) break;
    rows_.push_back(row_at(positions_read_ + count, readout));
  }
  return rows_;
}

int Generation::advance() {
  std::array<Token, kMaxWindow> drafts{};
  int drafted = 0;
  for (const Row& row : rows_) {
    if (row.draft) drafts[drafted++] = row.token();
  }
  positions_read_ += static_cast<int>(rows_.size()) - drafted;
  drafted_tokens_ += drafted;
  rows_.clear();
  text_.resize(text().size());
  ++steps_done_;
  last_step_end_ = Clock::now();
  if (positions_read_ <= progress_.prompt_tokens) {
    progress_.prompt_tokens_read = positions_read_;
    prompt_end_ = last_step_end_;
  }

  if (!scores_.empty()) emit_prompt_scores();
  if (positions_read_ < progress_.prompt_tokens) return 0;
  if (request_.max_tokens > 0) return accept_tokens(std::span(drafts).first(drafted));
  finish_reason_ = FinishReason::length;
  return 0;
}

// A reply's last token is never read, so a draft of it is not kept.
int Generation::accept_tokens(std::span<const Token> drafts) {
  accept(checked_choice(next_token_));
  int kept = 0;
  for (const Token draft : drafts) {
    const Readout& readout = after_drafts_[kept].readout;
    if (finish_reason_ || text_.back() != draft || !reply_.agrees_with(readout)) break;
    ++kept;
    ++accepted_tokens_;
    ++positions_read_;
    accept(checked_choice(readout));
  }
  return kept;
}

const Choice& Generation::checked_choice(const Readout& readout) {
  if (readout.choice.chosen.token == kNoToken) {
    prompts_.distrust(sequence_);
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
  if (started() && uses_cache()) prompts_.keep(sequence_, text_read());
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
          .generated_ms = milliseconds(last_step_end_ - prompt_end_),
          .drafted_tokens = drafted_tokens_,
          .accepted_tokens = accepted_tokens_};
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
