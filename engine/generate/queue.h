// The requests and errands that wait for the decode thread, first come first served. Any thread may call it.
//
// A cancelled request neither counts against the capacity nor ever starts.
#pragma once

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

// Anything else that needs the back end. Errands come before the requests that wait.
struct Errand {
  enum class Moment { between_steps, between_requests };

  Moment moment = Moment::between_steps;  // The earliest. Between requests is between steps too.
  std::function<void()> run;
  std::function<void(const RequestError&)> fail;  // if `run` throws, or never will be called
};

struct QueueStatus {
  size_t waiting = 0;
  size_t capacity = 0;
  uint64_t cancelled = 0;  // while they waited, since start-up
};

class JobQueue {
 public:
  explicit JobQueue(size_t capacity) : capacity_(capacity) {}

  // A RequestError if the queue is full or closed.
  void push(Job job);
  void post(Errand errand);

  // Until there is a job or an errand. False once a stop is requested.
  bool wait(const std::stop_token& stop);
  // Neither waits.
  std::optional<Job> take_job();
  std::optional<Errand> take_errand(Errand::Moment now);

  // Fails the waiting jobs and errands with `reason`, and all later ones.
  void close(const RequestError& reason);

  QueueStatus status();

 private:
  void drop_cancelled();

  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Job> jobs_;
  std::deque<Errand> errands_;
  uint64_t cancelled_ = 0;
  std::optional<RequestError> closed_;
};

}  // namespace strata
