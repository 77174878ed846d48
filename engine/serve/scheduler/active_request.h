// A request that has left the queue and occupies a sequence of the back end: which rows it needs next, and
// what their results mean.
//
//   ActiveRequest request(queued, token_info, prompts);
//   while (!request.is_over()) request.run_step(backend);
//   request.send(request.finished());      if it has finished
//   request.keep_progress();               last, finished or cancelled; not after an Error
//
// The scheduler is free to do other things between the steps. The prefill steps depend only on the request
// and on the length of the prefix that was reused.
//
// Past the prompt, SpeculativeDecoder takes the place of run_step(), and may add drafts. Each draft's row is
// sampled as it would be in a step of its own, and a draft is accepted only if it is the token that the row
// before it chose. So drafts change no event.
//
// Owned by the decode thread.
#pragma once

#include <array>
#include <chrono>
#include <optional>
#include <span>
#include <string>
#include <utility>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/base/error.h"
#include "engine/base/failure.h"
#include "engine/serve/drafts/drafter.h"
#include "engine/serve/images/prompt_images.h"
#include "engine/serve/prompt_cache/prefill_plan.h"
#include "engine/serve/prompt_cache/prompt_cache.h"
#include "engine/serve/reply/reply.h"
#include "engine/serve/reply/token_info.h"
#include "engine/serve/request/request_queue.h"
#include "engine/serve/scheduler/activity.h"
#include "engine/serve/scheduler/penalties.h"

namespace strata::serve {

class ActiveRequest {
 public:
  // The request has been fitted to the context. `token_info` and `prompts` must outlive this.
  ActiveRequest(QueuedRequest queued, const TokenInfo& token_info, PromptCache& prompts,
                const Acceptance& prior = {});
  ActiveRequest(const ActiveRequest&) = delete;
  ActiveRequest& operator=(const ActiveRequest&) = delete;
  ~ActiveRequest();

  // Takes a free sequence, and resumes from the prompt cache. The first step calls it if nobody has.
  void start(int chunk_tokens, int chunks_at_once = 1);
  // Whether this request is about to put a long prefix of the other's prompt in the cache. If so, the other
  // should wait to start.
  [[nodiscard]] bool is_prefilling_for(const ActiveRequest& other) const;

  // Whether the next step can run, after waiting for up to `timeout`. A slow mask keeps it from that.
  bool ready(std::chrono::milliseconds timeout = {});
  // Runs the next step, with no drafts and no other request's rows. While that lacks an image's vectors, it
  // gives the vision tower a turn instead. If `pause` stops a chunk, the next call goes on with it.
  void run_step(
      backend::Backend& backend, const backend::Pause& pause = [] { return false; });

  // The parts of a step, in order, for a caller that runs the rows itself. The middle two are only for steps
  // past the prompt, with up to room_for_drafts() drafts. Rows are valid until the next of these calls.
  void prepare_step(int chunk_tokens);
  // The row with which the draft layer drafts the token after `drafts`. Empty if those cannot be accepted.
  std::optional<backend::Row> row_for_draft_layer(std::span<const Token> drafts);
  // The step's row, and one for each of `drafts` up to the first that cannot be accepted.
  std::span<const backend::Row> rows_with(std::span<const Token> drafts);
  // Takes the step's results and sends their events, but never the final one. Returns how many drafts the
  // back end must keep. An Error if the logits were not finite.
  int advance();

  // Runs `work` unless the request has failed, and records what it throws as the request's failure. Returns
  // whether the request is still sound.
  bool attempt(const auto& work) {
    if (!failure_) failure_ = failure_of(work);
    return !failure_;
  }
  void fail(std::string reason) { failure_ = std::move(reason); }

  // For the final event, which the scheduler sends once it has updated the totals.
  void send(ReplyEvent event) const { sink_(std::move(event)); }
  // Gives the processed tokens to the prompt cache. That may copy the recurrent state, so send the final
  // event first. Throws only a DeviceFault.
  void keep_progress();

  [[nodiscard]] bool started() const { return !plan_.empty(); }
  [[nodiscard]] bool is_over() const { return failure_ || finish_reason_ || cancelled_.stop_requested(); }
  [[nodiscard]] const std::optional<std::string>& failure() const { return failure_; }
  // Empty while there are steps to run.
  [[nodiscard]] std::optional<FinishReason> finish_reason() const { return finish_reason_; }
  // The final event, once there is a finish reason.
  [[nodiscard]] Finished finished() const;

  [[nodiscard]] int sequence() const { return sequence_; }
  [[nodiscard]] int prompt_tokens_left() const {
    return progress_.prompt_tokens - progress_.prompt_tokens_read;
  }
  [[nodiscard]] int most_tokens() const { return progress_.prompt_tokens + request_.max_tokens; }
  // The prompt and the reply so far.
  [[nodiscard]] std::span<const Token> text() const {
    return std::span(text_).first(progress_.prompt_tokens + progress_.generated_tokens);
  }
  [[nodiscard]] int room_for_drafts() const { return request_.max_tokens - progress_.generated_tokens - 1; }
  [[nodiscard]] Drafter& drafter() { return drafter_; }
  [[nodiscard]] const RequestProgress& progress() const { return progress_; }
  [[nodiscard]] Timings timings() const;

 private:
  // The readout of a draft's row, with the storage that it points to.
  struct DraftReadout {
    backend::Readout readout;
    std::vector<Adjustment> adjustments;
    grammar::Mask mask;
  };

  [[nodiscard]] bool uses_cache() const { return request_.cache_prompt && !request_.score_prompt; }
  [[nodiscard]] PrefillStep planned(size_t step) const;
  [[nodiscard]] bool keeps_after(size_t step) const;
  void keep_text_read();
  backend::Row row_at(int position, backend::Readout* readout) const;
  backend::Readout* readout_at(int position);
  backend::Readout* readout_after(std::span<const Token> drafts);
  void write_drafts(std::span<const Token> drafts);
  int accept_tokens(std::span<const Token> drafts);
  const Choice& checked_choice(const backend::Readout& readout);
  void emit_prompt_scores();
  void accept(const Choice& choice);

  const Request request_;
  const EventSink sink_;
  const std::stop_token cancelled_;
  PromptCache& prompts_;
  PromptImages images_;
  const std::vector<Token> prompt_key_;  // for the prompt cache
  Penalties penalties_;
  Reply reply_;
  Drafter drafter_;

  std::vector<Token> text_;  // the prompt and the reply, and during a step its drafts
  int sequence_ = 0;
  int positions_read_ = 0;
  int positions_kept_ = 0;  // by the prompt cache
  std::vector<PrefillStep> plan_;
  size_t steps_done_ = 0;
  bool paused_ = false;
  std::vector<backend::Row> rows_;        // empty unless a step is under way
  std::vector<backend::Readout> scores_;  // for the rows that score the prompt
  backend::Readout next_token_;
  std::array<DraftReadout, kMaxWindow - 1> after_drafts_;
  backend::Readout layer_readout_;

  RequestProgress progress_;
  int drafted_tokens_ = 0;
  int accepted_tokens_ = 0;
  Clock::time_point prompt_end_;
  Clock::time_point last_step_end_;
  std::optional<FinishReason> finish_reason_;
  std::optional<std::string> failure_;
};

}  // namespace strata::serve
