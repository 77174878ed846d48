// The requests and errands that wait for the decode thread, first come first served. Any thread may call it.
//
// A cancelled request neither counts against the capacity nor ever starts.
#pragma once

#include <chrono>
#include <condition_variable>
#include <cstdint>
#include <deque>
#include <functional>
#include <mutex>
#include <optional>
#include <stop_token>

#include "engine/generate/event.h"
#include "engine/generate/request.h"

namespace strata {

struct Job {
  Request request;
  EventSink sink;
  std::stop_token cancelled;
};

inline RequestError stopping_error() { return {RequestError::Kind::unavailable, "the daemon is stopping"}; }

// Anything else that needs the back end. Errands come before the requests that wait.
struct Errand {
  enum class Moment {
    any_time,  // even while the model is unloaded, so it never has it loaded
    between_steps,
    between_requests,
  };

  Moment moment = Moment::between_steps;  // The earliest. Each moment is also those above it.
  std::function<void()> run;
  std::function<void(const RequestError&)> fail;  // if `run` throws, or never will be called
};

struct QueueStatus {
  size_t waiting = 0;
  size_t capacity = 0;
  uint64_t cancelled = 0;  // while they waited, since start-up
  bool idle = false;       // the decode thread waits, and nothing waits for it
};

class JobQueue {
 public:
  explicit JobQueue(size_t capacity) : capacity_(capacity) {}

  // A RequestError if the queue is full or closed.
  void push(Job job);
  void post(Errand errand);

  // Until there is a job or an errand, or until the deadline. False once a stop is requested, or the queue
  // has drained.
  bool wait(const std::stop_token& stop, std::optional<std::chrono::steady_clock::time_point> deadline = {});
  // Whether a job or an errand waits that cannot do without the model.
  bool needs_model();
  // Neither waits.
  std::optional<Job> take_job();
  std::optional<Errand> take_errand(Errand::Moment now);

  // Fails the waiting jobs and errands with `reason`. Returns the number of jobs.
  size_t turn_away(const RequestError& reason);
  // Refuses later jobs with `reason`.
  void drain(const RequestError& reason);
  // Does both, and fails later errands too.
  void close(const RequestError& reason);
  // The RequestError that a job would get for either reason.
  void require_open();

  QueueStatus status();

 private:
  [[nodiscard]] bool empty() const { return jobs_.empty() && errands_.empty(); }
  void drop_cancelled();

  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Job> jobs_;
  std::deque<Errand> errands_;
  uint64_t cancelled_ = 0;
  bool awaited_ = false;
  std::optional<RequestError> refusal_;
  bool closed_ = false;
};

}  // namespace strata
