// One request on its way through the model: which rows come next, and what their results mean.
//
// It never calls the back end, so a scheduler is free to run other rows between or beside its steps.
// The steps depend on the request alone. Owned by the decode thread.
#pragma once

#include <chrono>
#include <optional>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/generate/event.h"
#include "engine/generate/penalties.h"
#include "engine/generate/reply_parser.h"
#include "engine/generate/request.h"
#include "engine/text/tokenizer.h"

namespace strata {

using Clock = std::chrono::steady_clock;

// A prompt of up to this many tokens is read in decode windows, which spares it prefill's fixed costs.
inline constexpr int kShortPromptTokens = 32;

struct Step {
  std::span<const Row> rows;
  bool prefill = false;  // for Backend::prefill rather than Backend::decode
};

struct Progress {
  Clock::time_point started;
  int prompt_tokens = 0;
  int prompt_tokens_read = 0;
  int generated_tokens = 0;
  int max_tokens = 0;
};

class Generation {
 public:
  // The request has been fitted to the context. All three arguments must outlive the generation.
  Generation(const Request& request, const Tokenizer& tokenizer, const EventSink& sink);

  // The rows to run next. They stay valid until advance().
  Step next_step(int chunk_tokens);
  // Takes the results of that step and emits their events, all but the last of the stream. An Error if the
  // logits were not finite.
  void advance();

  // Empty while there are steps to run.
  [[nodiscard]] std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  [[nodiscard]] const Progress& progress() const { return progress_; }
  [[nodiscard]] Timings timings() const;

 private:
  Readout* readout_at(int position);
  void emit_prompt_scores();
  void accept(const Choice& choice);

  const Request& request_;
  const Tokenizer& tokenizer_;
  const EventSink& sink_;
  Penalties penalties_;
  ReplyParser parser_;

  std::vector<Token> text_;  // the prompt and the reply
  int positions_read_ = 0;
  std::vector<Row> rows_;
  std::vector<Readout> scores_;  // for the rows that score the prompt
  Readout next_token_;

  Progress progress_;
  Clock::time_point prompt_end_;
  Clock::time_point last_step_end_;
  std::optional<FinishReason> finish_reason_;
};

}  // namespace strata
