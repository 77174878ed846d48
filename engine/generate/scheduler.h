// The decode thread's main loop: takes requests from the queue and runs their steps on the back end.
//
// One request runs at a time. Cancellation is noticed between steps, and so between a prompt's chunks.
// The board is up to date before a request's last event is sent.
#pragma once

#include <stop_token>

#include "engine/backend/backend.h"
#include "engine/generate/activity.h"
#include "engine/generate/generation.h"
#include "engine/generate/queue.h"
#include "engine/text/tokenizer.h"

namespace strata {

class Scheduler {
 public:
  // Publishes the back end's first status.
  Scheduler(Backend& backend, const Tokenizer& tokenizer, JobQueue& queue, ActivityBoard& board);

  // Serves until a stop is requested, or until a DeviceFault, which it throws on. Either way every request
  // still there gets an error, and the queue is closed. Any other failure costs one request.
  void run(const std::stop_token& stop);

 private:
  void serve(const Job& job, const std::stop_token& stop);
  void run_step(Generation& generation);
  void fail(const Job& job, const Generation& generation, const RequestError& error);
  void retire(const Generation& generation, uint64_t Totals::*outcome);
  void publish_progress(const Generation& generation);
  void publish_backend();

  Backend& backend_;
  const Tokenizer& tokenizer_;
  JobQueue& queue_;
  ActivityBoard& board_;
  Clock::time_point backend_published_;
};

}  // namespace strata
