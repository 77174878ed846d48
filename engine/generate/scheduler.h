// The decode thread's work: takes requests from the queue and runs their steps on the back end.
//
// As many requests run at a time as the back end has sequences. Errands run, and cancellation is noticed,
// between steps, and so between a prompt's chunks. While an errand waits for the running requests to end, no
// other starts. The totals are up to date before a request's last event is sent.
#pragma once

#include <deque>
#include <functional>
#include <stop_token>

#include "engine/backend/backend.h"
#include "engine/generate/activity.h"
#include "engine/generate/batch.h"
#include "engine/generate/queue.h"

namespace strata {

class Scheduler {
 public:
  // Sees the back end's status before it is published, and may add to it.
  using Review = std::function<void(BackendStatus&)>;

  // Publishes the back end's first status.
  Scheduler(Backend& backend, const Lexicon& lexicon, PromptCache& prompts, JobQueue& queue,
            ActivityBoard& board, Review review = {}, const Seconds& seconds = steady_seconds);

  // Does all that is waiting. A long errand calls it between its own steps, to let requests come first.
  // `make_way` is called before each request. True if there was one.
  //
  // A stop, or a DeviceFault, which it throws on, fails the running requests and leaves the queue to the
  // caller. Any other failure costs only the requests of that step.
  bool serve_waiting(const std::stop_token& stop, const std::function<void()>& make_way = {});

  // Between any two steps.
  void set_drafts(DraftLimits limits) { batch_.set_drafts(limits); }

  // Brings the board up to date with the back end and the prompt cache.
  void publish_backend();

 private:
  static double steady_seconds();

  void run_errands();
  bool admit(const std::function<void()>& make_way);
  void end_requests();
  void end(const Running& request);
  void fail_all(const RequestError& error);
  void retire(const Running& request, uint64_t Totals::*outcome);
  void show_batch(Activity& activity) const;
  void publish_progress();

  Backend& backend_;
  PromptCache& prompts_;
  JobQueue& queue_;
  ActivityBoard& board_;
  Review review_;
  Batch batch_;
  std::deque<Errand> held_;  // until the batch is empty
  Clock::time_point backend_published_;
};

}  // namespace strata
