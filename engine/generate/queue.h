// The requests that wait for the decode thread, first come first served. Any thread may call it.
//
// A cancelled request neither counts against the capacity nor ever starts.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <deque>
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
  // Waits for a job. Empty once a stop is requested.
  std::optional<Job> pop(const std::stop_token& stop);
  // Ends the waiting jobs' streams with `reason`, and refuses all later jobs.
  void close(const RequestError& reason);

  QueueStatus status();

 private:
  void drop_cancelled();

  const size_t capacity_;
  std::mutex mutex_;
  std::condition_variable_any arrived_;
  std::deque<Job> jobs_;
  uint64_t cancelled_ = 0;
  std::optional<RequestError> closed_;
};

}  // namespace strata
