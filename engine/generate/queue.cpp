#include "engine/generate/queue.h"

#include <utility>

namespace strata {

void JobQueue::push(Job job) {
  const std::lock_guard lock(mutex_);
  if (closed_) throw RequestError(*closed_);
  drop_cancelled();
  if (jobs_.size() >= capacity_) {
    throw RequestError(RequestError::Kind::queue_full,
                       fmt::format("{} requests are waiting already; try again later", jobs_.size()));
  }
  jobs_.push_back(std::move(job));
  arrived_.notify_one();
}

std::optional<Job> JobQueue::pop(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  arrived_.wait(lock, stop, [&] {
    drop_cancelled();
    return !jobs_.empty();
  });
  if (stop.stop_requested()) return std::nullopt;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

void JobQueue::close(const RequestError& reason) {
  std::unique_lock lock(mutex_);
  closed_ = reason;
  const std::deque<Job> waiting = std::exchange(jobs_, {});
  lock.unlock();
  for (const Job& job : waiting) job.sink(reason);
}

QueueStatus JobQueue::status() {
  const std::lock_guard lock(mutex_);
  drop_cancelled();
  return {.waiting = jobs_.size(), .capacity = capacity_, .cancelled = cancelled_};
}

void JobQueue::drop_cancelled() {
  cancelled_ += std::erase_if(jobs_, [](const Job& job) { return job.cancelled.stop_requested(); });
}

}  // namespace strata
