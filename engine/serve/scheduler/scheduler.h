// The decode thread's loop: admits requests from the queue to the batch, and decides whose step runs next.
//
// The batch has up to one request for each sequence of the back end. One for whose KV cache there is no room
// yet waits there. A step either prefills a piece of one prompt, or decodes for all the requests that are
// past theirs. A prompt is cut into the same pieces as it would be alone, so other requests change when a
// step runs, and never what it computes. docs/speculation.md has the rules.
//
// A chunk is paused between two layers when its request is cancelled, or others have waited for a while.
// Control tasks run between steps, and in such a pause. The totals are up to date before a request's
// final event is sent.
#pragma once

#include <deque>
#include <functional>
#include <memory>
#include <stop_token>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/serve/request/request_queue.h"
#include "engine/serve/scheduler/active_request.h"
#include "engine/serve/scheduler/activity.h"
#include "engine/serve/scheduler/speculative_decoder.h"

namespace strata::serve {

class Scheduler {
 public:
  // Sees the back end's status before it is published, and may add to it.
  using StatusHook = std::function<void(backend::BackendStatus&)>;

  // These two settings can change a prompt's logits.
  struct PrefillSettings {
    std::optional<int> chunk_tokens;
    bool fused = true;

    bool operator==(const PrefillSettings&) const = default;
  };

  struct Admission {
    std::function<bool()> allowed;  // asked only while a request waits
    std::function<void()> done;     // called for each request, before its first step
  };

  // Publishes the back end's first status.
  Scheduler(backend::Backend& backend, const TokenInfo& token_info, PromptCache& prompts, RequestQueue& queue,
            SharedActivity& activity, StatusHook on_status = {},
            const SecondsClock& seconds = steady_seconds);

  // Runs until the queue and the batch are empty, and returns whether it served any request. A long control
  // task calls it between its own steps, so that requests come first. It also returns once the batch is empty
  // and no more may be admitted.
  //
  // A stop or a DeviceFault fails the active requests and leaves the queue to the caller, and the DeviceFault
  // is rethrown. Any other failure affects only the requests of that step.
  bool serve_waiting(const std::stop_token& stop, const Admission& admission = {});

  // Runs the task now, unless it has to wait for the batch to empty.
  void run_when_due(ControlTask task);

  // May be called between any two steps.
  void set_drafts(backend::DraftLimits limits) { decoder_.set_drafts(limits); }

  // Takes effect as soon as no prompt is half read and there is room. No request starts meanwhile.
  void set_prefill(PrefillSettings settings);

  // With no request active: gives a little memory back to the experts, if the prompt cache has any that is
  // due.
  void use_idle_time();

  // Copies the status of the back end and of the prompt cache to the shared activity.
  void publish_backend();

 private:
  // Divides the time evenly between two kinds of work while both wait. The favoured kind may get a little
  // ahead, so that a short burst of it is not interrupted.
  class TimeShare {
   public:
    // Whether the favoured work goes next.
    bool favour(bool both_wait);
    // Records how long the chosen work took.
    void charge(double seconds);

   private:
    bool both_wait_ = false;
    double lead_ = 0;  // of the favoured work, in seconds
  };

  void run_tasks();
  bool admit(const Admission& admission);
  bool fits(QueuedRequest& queued);
  void apply_prefill();
  bool offload_idle();
  void step(const std::stop_token& stop);
  bool try_start(ActiveRequest& request);
  void prefill_one(const std::stop_token& stop);
  [[nodiscard]] bool others_wait() const;
  void end_requests();
  std::unique_ptr<ActiveRequest> remove(size_t index);
  void end(const ActiveRequest& request);
  void fail_all(const RequestError& error);
  void add_to_totals(const ActiveRequest& request, uint64_t Totals::*counter);
  void show_batch(Activity& activity) const;
  void publish_progress();

  backend::Backend& backend_;
  const TokenInfo& token_info_;
  PromptCache& prompts_;
  RequestQueue& queue_;
  SharedActivity& activity_;
  const StatusHook on_status_;
  const SecondsClock seconds_;
  SpeculativeDecoder decoder_;
  Acceptance prior_;  // from the request that ended last

  std::vector<std::unique_ptr<ActiveRequest>> batch_;  // oldest first
  std::vector<ActiveRequest*> prefilling_;             // These two are members only to reuse their memory.
  std::vector<ActiveRequest*> decoding_;
  TimeShare prefill_or_decode_;
  TimeShare shortest_or_oldest_;
  std::optional<PrefillSettings> pending_prefill_;
  std::deque<ControlTask> deferred_;  // until the batch is empty
  Clock::time_point backend_published_;
};

}  // namespace strata::serve
