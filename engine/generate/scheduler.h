// The decode thread's main loop: takes requests from the queue and runs their steps on the back end.
//
// One request runs at a time. Errands run, and cancellation is noticed, between steps, and so between a
// prompt's chunks. The totals are up to date before a request's last event is sent.
#pragma once

#include <functional>
#include <stop_token>

#include "engine/backend/backend.h"
#include "engine/generate/activity.h"
#include "engine/generate/generation.h"
#include "engine/generate/queue.h"

namespace strata {

class Scheduler {
 public:
  // Sees the back end's status before it is published, and may add to it.
  using Review = std::function<void(BackendStatus&)>;

  // Publishes the back end's first status.
  Scheduler(Backend& backend, const Lexicon& lexicon, PromptCache& prompts, JobQueue& queue,
            ActivityBoard& board, Review review = {});

  // Serves until a stop is requested, or until a DeviceFault, which it throws on. Either way every request
  // still there gets an error, and the queue is closed. Any other failure costs one request.
  void run(const std::stop_token& stop);

  // Does all that is waiting. A long errand calls it between its own steps, to let requests come first.
  // `make_way` is called before each request. True if there was one.
  bool serve_waiting(const std::stop_token& stop, const std::function<void()>& make_way = {});

  // Between any two steps.
  void set_drafts(DraftLimits limits) { draft_limits_ = limits; }

  // Brings the board up to date with the back end and the prompt cache.
  void publish_backend();

 private:
  void run_errands(Errand::Moment moment);
  void serve(const Job& job, const std::stop_token& stop);
  void fail(const Job& job, const Generation& generation, const RequestError& error);
  void retire(const Generation& generation, uint64_t Totals::*outcome);
  void publish_progress(const Generation& generation);

  Backend& backend_;
  const Lexicon& lexicon_;
  PromptCache& prompts_;
  JobQueue& queue_;
  ActivityBoard& board_;
  Review review_;
  DraftLimits draft_limits_;
  Clock::time_point backend_published_;
};

}  // namespace strata
