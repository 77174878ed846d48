#include "engine/serve/scheduler/active_request.h"

#include <algorithm>
#include <random>
#include <utility>

namespace strata::serve {
namespace {

// A lower temperature is greedy in effect, and dividing a logit by it could overflow.
constexpr float kColdestTemperature = 1e-6F;

// Waiting costs a state's copy out and back in, so a shorter prefix is read again. It is not tuned.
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

ActiveRequest::ActiveRequest(QueuedRequest queued, const TokenInfo& token_info, PromptCache& prompts,
                             const Acceptance& prior)
    : request_(std::move(queued.request)),
      sink_(std::move(queued.sink)),
      cancelled_(std::move(queued.cancelled)),
      prompts_(prompts),
      images_(request_, prompts, uses_cache()),
      prompt_key_(images_.cache_key(request_.prompt)),
      penalties_(request_),
      reply_(request_, token_info, RamLease(std::move(queued.ram))),
      drafter_(prior),
      text_(request_.prompt),
      next_token_{.sampler = sampler_for(request_)},
      progress_{.started = Clock::now(),
                .prompt_tokens = static_cast<int>(request_.prompt.size()),
                .max_tokens = request_.max_tokens},
      prompt_end_(progress_.started),
      last_step_end_(progress_.started) {}

// Rows are left over only if a step failed midway, and then the sequence's contents cannot be trusted.
ActiveRequest::~ActiveRequest() {
  if (!started()) return;
  if (rows_.empty() || paused_) {
    prompts_.release(sequence_);
  } else {
    prompts_.lose_sequence(sequence_);
  }
}

// The prompt's last token is never taken from the cache, since its logits are needed.
void ActiveRequest::start(int chunk_tokens, int chunks_at_once) {
  const PromptCache::Resumed resumed =
      prompts_.resume(request_.cache_scope, std::span(prompt_key_).first(text_.size() - 1), uses_cache(),
                      request_.save_points, most_tokens());
  sequence_ = resumed.sequence;
  progress_.cached_tokens = progress_.prompt_tokens_read = positions_kept_ = positions_read_ = resumed.length;
  plan_ = plan_prefill({.prompt_tokens = progress_.prompt_tokens,
                        .reused_tokens = positions_read_,
                        .chunk_tokens = chunk_tokens,
                        .keeps_states = uses_cache() && prompts_.needs_states(),
                        .save_points = request_.save_points,
                        .chunks_at_once = chunks_at_once});
}

bool ActiveRequest::is_prefilling_for(const ActiveRequest& other) const {
  if (!prompts_.can_keep() || !uses_cache() || !other.uses_cache() || steps_done_ > plan_.size())
    return false;
  if (request_.cache_scope != other.request_.cache_scope) return false;
  const std::span<const Token> wanted = std::span(other.prompt_key_).first(other.prompt_key_.size() - 1);
  const int common = static_cast<int>(std::ranges::mismatch(wanted, prompt_key_).in1 - wanted.begin());
  return std::ranges::any_of(plan_, [&](const PrefillStep& step) {
    const bool resumable = !prompts_.needs_states() || (step.save_state && step.to <= common);
    return resumable && std::min(step.to, common) - positions_kept_ >= kTokensWorthWaitingFor;
  });
}

// Past the prompt, each step processes the one token that the step before it sampled.
PrefillStep ActiveRequest::planned(size_t step) const {
  return step < plan_.size() ? plan_[step] : PrefillStep{.to = positions_read_ + 1};
}

// A model without a recurrent state keeps its prefix after every chunk. That copies nothing, and lets other
// requests share the prompt before this one ends.
bool ActiveRequest::keeps_after(size_t step) const {
  if (!uses_cache() || step >= plan_.size()) return false;
  return prompts_.needs_states() ? plan_[step].save_state : plan_[step].is_chunk || step + 1 == plan_.size();
}

bool ActiveRequest::ready(std::chrono::milliseconds timeout) {
  bool is_ready = false;
  attempt([&] { is_ready = reply_.ready(timeout); });
  return is_ready;
}

void ActiveRequest::run_step(backend::Backend& backend, const backend::Pause& pause) {
  if (!started()) start(backend.chunk_tokens(), backend.chunks_at_once());
  const PrefillStep step = planned(steps_done_);
  if (!std::exchange(paused_, false)) {
    if (!images_.prepare(positions_read_, step.to)) return;
    prepare_step(backend.chunk_tokens());
    if (const PrefillStep next = planned(steps_done_ + 1); next.is_chunk)
      backend.expect_chunk(std::span(text_).first(next.to), step.to);
    if (step.is_chunk && uses_cache() && positions_read_ > positions_kept_)
      prompts_.checkpoint(sequence_, positions_read_);
  }
  if (step.is_chunk) {
    paused_ = !backend.prefill_until(rows_, pause);
    if (paused_) return;
  } else {
    backend.decode(rows_);
  }
  advance();
}

void ActiveRequest::prepare_step(int chunk_tokens) {
  if (!started()) start(chunk_tokens);
  // The previous step's state is saved here and not in advance(), so that the client need not wait for the
  // copy to get that step's token.
  if (steps_done_ > 0 && keeps_after(steps_done_ - 1)) {
    keep_text_read();
    positions_kept_ = positions_read_;
  }

  const PrefillStep step = planned(steps_done_);
  prompts_.before_step(sequence_, positions_read_, step.to);
  scores_.clear();
  if (request_.score_prompt) scores_.reserve(step.to - positions_read_);  // The rows point into it.
  if (step.to >= progress_.prompt_tokens && request_.max_tokens > 0) {
    next_token_.adjustments = penalties_.adjustments();
    reply_.steer(next_token_);
  }
  for (int position = positions_read_; position < step.to; ++position)
    rows_.push_back(row_at(position, readout_at(position)));
}

void ActiveRequest::keep_text_read() {
  prompts_.keep(sequence_, images_.cache_key(std::span(text_).first(positions_read_)));
}

backend::Row ActiveRequest::row_at(int position, backend::Readout* readout) const {
  return {.sequence = sequence_,
          .text = std::span(text_).first(position + 1),
          .readout = readout,
          .draft = position >= std::ssize(text()),
          .images = request_.image_spans,
          .image_vector = images_.vector_at(position)};
}

backend::Readout* ActiveRequest::readout_at(int position) {
  if (position + 1 < progress_.prompt_tokens) {
    if (!request_.score_prompt) return nullptr;
    const Sampler given{.top_logprobs = request_.top_logprobs.value_or(0), .given = text_[position + 1]};
    return &scores_.emplace_back(backend::Readout{.sampler = given});
  }
  return request_.max_tokens == 0 ? nullptr : &next_token_;
}

// The readout for the token after `drafts`. Null if the constraint rules those drafts out.
backend::Readout* ActiveRequest::readout_after(std::span<const Token> drafts) {
  if (drafts.empty()) return &next_token_;
  auto& [readout, adjustments, mask] = after_drafts_[drafts.size() - 1];
  readout.sampler = next_token_.sampler;
  if (!reply_.steer_ahead(drafts, readout, mask)) return nullptr;
  readout.adjustments = penalties_.adjustments_after(drafts, adjustments);
  return &readout;
}

void ActiveRequest::write_drafts(std::span<const Token> drafts) {
  text_.resize(text().size());
  text_.insert(text_.end(), drafts.begin(), drafts.end());
  if (!drafts.empty()) prompts_.before_step(sequence_, positions_read_, static_cast<int>(text_.size()));
}

// The draft layer samples with the same seed, position and mask as the row that will verify its draft, so the
// two tend to choose the same token.
std::optional<backend::Row> ActiveRequest::row_for_draft_layer(std::span<const Token> drafts) {
  const backend::Readout* readout = readout_after(drafts);
  if (readout == nullptr || readout->sampler.given != kNoToken) return std::nullopt;
  layer_readout_ = *readout;
  layer_readout_.sampler.top_logprobs = 0;
  write_drafts(drafts);
  return backend::Row{
      .sequence = sequence_, .text = text_, .readout = &layer_readout_, .images = request_.image_spans};
}

std::span<const backend::Row> ActiveRequest::rows_with(std::span<const Token> drafts) {
  write_drafts(drafts);
  rows_.front() = row_at(positions_read_, &next_token_);
  for (int count = 1; count <= std::ssize(drafts); ++count) {
    backend::Readout* readout = readout_after(drafts.first(count));
    if (readout == nullptr) break;
    rows_.push_back(row_at(positions_read_ + count, readout));
  }
  return rows_;
}

int ActiveRequest::advance() {
  std::array<Token, kMaxWindow> drafts{};
  int drafted = 0;
  for (const backend::Row& row : rows_) {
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

// A reply's last token never enters the sequence, so a draft of it does not count as accepted.
int ActiveRequest::accept_tokens(std::span<const Token> drafts) {
  accept(checked_choice(next_token_));
  int kept = 0;
  for (const Token draft : drafts) {
    const backend::Readout& readout = after_drafts_[kept].readout;
    if (finish_reason_ || text_.back() != draft || !reply_.agrees_with(readout)) break;
    ++kept;
    ++accepted_tokens_;
    ++positions_read_;
    accept(checked_choice(readout));
  }
  return kept;
}

const Choice& ActiveRequest::checked_choice(const backend::Readout& readout) {
  if (readout.choice.chosen.token == kNoToken) {
    prompts_.discard_prefix(sequence_);
    throw Error("the model's logits are not finite; if this happens again, its file may be damaged");
  }
  return readout.choice;
}

void ActiveRequest::emit_prompt_scores() {
  PromptScores event;
  event.tokens.reserve(scores_.size());
  for (const backend::Readout& score : scores_) event.tokens.push_back(checked_choice(score));
  sink_(std::move(event));
}

void ActiveRequest::accept(const Choice& choice) {
  Delta delta = reply_.accept(choice);
  const Token token = delta.token.chosen.token;
  text_.push_back(token);
  penalties_.count_generated(token);
  progress_.generated_tokens = reply_.tokens();
  finish_reason_ = reply_.finish_reason();
  sink_(std::move(delta));
}

void ActiveRequest::keep_progress() {
  if (started() && uses_cache() && (!paused_ || prompts_.roll_back(sequence_, positions_read_)))
    keep_text_read();
}

Finished ActiveRequest::finished() const {
  return {.reason = finish_reason_.value_or(FinishReason::length),
          .stop_string = reply_.stop_string(),
          .timings = timings()};
}

Timings ActiveRequest::timings() const {
  return {.prompt_tokens = progress_.prompt_tokens_read,
          .cached_tokens = progress_.cached_tokens,
          .generated_tokens = progress_.generated_tokens,
          .reasoning_tokens = reply_.reasoning_tokens(),
          .prompt_ms = milliseconds(prompt_end_ - progress_.started),
          .generated_ms = milliseconds(last_step_end_ - prompt_end_),
          .drafted_tokens = drafted_tokens_,
          .accepted_tokens = accepted_tokens_};
}

}  // namespace strata::serve
