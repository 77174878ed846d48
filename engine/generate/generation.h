// One request on its way through the model: which rows come next, and what their results mean.
//
//   Lexicon lexicon(tokenizer, vocabulary);                  once
//   PromptCache prompts(backend);                            once, and set_limit() as the setting says
//
//   Generation generation(request, lexicon, prompts, sink);
//   while (!generation.finish_reason() && still wanted) run_step(generation, backend);
//   sink(generation.finished());                             if it has finished
//   generation.keep_progress();                              last, finished or cancelled; not after an Error
//
// It runs no rows itself, so a scheduler is free to do other things between its steps. The steps
// that read the prompt depend only on the request and on the length of the prefix that was reused.
//
// A later step may take drafts. Each draft's row is read out as it would be in a step of its own, and a draft
// is kept only if it is the token that the row before it chose. So drafts change no event.
//
// Owned by the decode thread.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/generate/event.h"
#include "engine/generate/lexicon.h"
#include "engine/generate/penalties.h"
#include "engine/generate/reply.h"
#include "engine/generate/request.h"
#include "engine/prompts/prompt_cache.h"
#include "engine/prompts/reading_plan.h"

namespace strata {

using Clock = std::chrono::steady_clock;

struct Step {
  std::span<const Row> rows;
  bool prefill = false;               // for Backend::prefill rather than Backend::decode
  std::span<const Token> next_chunk;  // the text up to the end of a chunk that follows, or empty
};

struct Progress {
  Clock::time_point started;
  int prompt_tokens = 0;
  int prompt_tokens_read = 0;  // with the cached ones
  int generated_tokens = 0;
  int max_tokens = 0;
  int cached_tokens = 0;
};

class Generation {
 public:
  // The request has been fitted to the context. All the arguments must outlive the generation.
  Generation(const Request& request, const Lexicon& lexicon, PromptCache& prompts, const EventSink& sink);
  Generation(const Generation&) = delete;
  Generation& operator=(const Generation&) = delete;
  ~Generation();

  // Takes a free sequence, and resumes from the prompt cache. The first next_step() does it if need be.
  void start(int chunk_tokens);
  // Whether it is about to leave much of that one's prompt in the cache, so that the other should start
  // later.
  [[nodiscard]] bool is_reading_for(const Generation& other) const;

  // The rows to run next. They stay valid until advance(), or until one of the next two is called.
  Step next_step(int chunk_tokens);
  // These two may follow it once the prompt is read, with up to room_for_drafts() drafts in all. The row with
  // which the draft layer guesses the token after `drafts`, unless they cannot be right.
  std::optional<Row> row_to_guess(std::span<const Token> drafts);
  // The step's rows again, and one for each of `drafts`, as far as they can be right.
  std::span<const Row> rows_with(std::span<const Token> drafts);
  // Takes the results of the step and emits their events, all but the last of the stream. Returns how many
  // drafts the back end must keep. An Error if the logits were not finite.
  int advance();
  // Leaves what has been read to the prompt cache. That can take a copy of the state, so send the last event
  // first. Throws only a DeviceFault.
  void keep_progress();

  [[nodiscard]] bool started() const { return !plan_.empty(); }
  [[nodiscard]] int sequence() const { return sequence_; }
  [[nodiscard]] int prompt_tokens_left() const {
    return progress_.prompt_tokens - progress_.prompt_tokens_read;
  }
  // The prompt and the reply so far.
  [[nodiscard]] std::span<const Token> text() const {
    return std::span(text_).first(progress_.prompt_tokens + progress_.generated_tokens);
  }
  [[nodiscard]] int room_for_drafts() const { return request_.max_tokens - progress_.generated_tokens - 1; }
  // Empty while there are steps to run.
  [[nodiscard]] std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  // The last event, once there is a finish reason.
  [[nodiscard]] Finished finished() const;
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] Timings timings() const;

 private:
  // The readout of a draft's row, with what it points to.
  struct DraftReadout {
    Readout readout;
    std::vector<Adjustment> adjustments;
    grammar::Mask mask;
  };

  [[nodiscard]] bool uses_cache() const { return request_.cache_prompt && !request_.score_prompt; }
  [[nodiscard]] std::span<const Token> text_read() const { return std::span(text_).first(positions_read_); }
  [[nodiscard]] PromptStep planned(size_t step) const;
  [[nodiscard]] bool keeps_after(size_t step) const;
  Row row_at(int position, Readout* readout) const;
  Readout* readout_at(int position);
  Readout* readout_after(std::span<const Token> drafts);
  void write_drafts(std::span<const Token> drafts);
  int accept_tokens(std::span<const Token> drafts);
  const Choice& checked_choice(const Readout& readout);
  void emit_prompt_scores();
  void accept(const Choice& choice);

  const Request& request_;
  PromptCache& prompts_;
  const EventSink& sink_;
  Penalties penalties_;
  Reply reply_;

  std::vector<Token> text_;  // the prompt and the reply, and during a step its drafts
  int sequence_ = 0;
  int positions_read_ = 0;
  int positions_kept_ = 0;  // by the prompt cache
  std::vector<PromptStep> plan_;
  size_t steps_done_ = 0;
  std::vector<Row> rows_;        // empty unless a step is under way
  std::vector<Readout> scores_;  // for the rows that score the prompt
  Readout next_token_;
  std::array<DraftReadout, kMaxWindow - 1> after_drafts_;
  Readout guess_;

  Progress progress_;
  int drafted_tokens_ = 0;
  int accepted_tokens_ = 0;
  Clock::time_point prompt_end_;
  Clock::time_point last_step_end_;
  std::optional<FinishReason> finish_reason_;
};

// The next step, with the back end to itself and no drafts.
void run_step(Generation& generation, Backend& backend);

}  // namespace strata
