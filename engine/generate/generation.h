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
// It runs no rows itself, so a scheduler is free to do other things between its steps. The steps depend
// only on the request and on the length of the prefix that was reused. Owned by the decode thread.
#pragma once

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

  // The rows to run next. They stay valid until advance(). The first call resumes from the prompt cache.
  Step next_step(int chunk_tokens);
  // Takes the results of that step and emits their events, all but the last of the stream. An Error if the
  // logits were not finite.
  void advance();
  // Leaves what has been read to the prompt cache. That can take a copy of the state, so send the last event
  // first. Throws only a DeviceFault.
  void keep_progress();

  // Empty while there are steps to run.
  [[nodiscard]] std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  // The last event, once there is a finish reason.
  [[nodiscard]] Finished finished() const;
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] Timings timings() const;

 private:
  [[nodiscard]] bool uses_cache() const { return request_.cache_prompt && !request_.score_prompt; }
  [[nodiscard]] std::span<const Token> text_read() const { return std::span(text_).first(positions_read_); }
  void start(int chunk_tokens);
  [[nodiscard]] PromptStep planned(size_t step) const;
  Readout* readout_at(int position);
  const Choice& checked_choice(const Readout& readout);
  void emit_prompt_scores();
  void accept(const Choice& choice);

  const Request& request_;
  PromptCache& prompts_;
  const EventSink& sink_;
  Penalties penalties_;
  Reply reply_;

  std::vector<Token> text_;  // the prompt and the reply
  int positions_read_ = 0;
  std::vector<PromptStep> plan_;
  size_t steps_done_ = 0;
  std::vector<Row> rows_;        // empty unless a step is under way
  std::vector<Readout> scores_;  // for the rows that score the prompt
  Readout next_token_;

  Progress progress_;
  Clock::time_point prompt_end_;
  Clock::time_point last_step_end_;
  std::optional<FinishReason> finish_reason_;
};

// The next step, with the back end to itself.
void run_step(Generation& generation, Backend& backend);

}  // namespace strata
