#include "engine/generate/queue.h"

#include <algorithm>
#include <utility>

namespace strata {

void JobQueue::push(Job job) {
  const std::lock_guard lock(mutex_);
  if (refusal_) throw RequestError(*refusal_);
  drop_cancelled();
  if (jobs_.size() >= capacity_) {
    throw RequestError(RequestError::Kind::queue_full,
                       fmt::format("{} requests are waiting already; try again later", jobs_.size()));
  }
  jobs_.push_back(std::move(job));
  arrived_.notify_one();
}

void JobQueue::post(Errand errand) {
  std::unique_lock lock(mutex_);
  if (const std::optional<RequestError> reason = closed_ ? refusal_ : std::nullopt) {
    lock.unlock();
    return errand.fail(*reason);
  }
  errands_.push_back(std::move(errand));
  arrived_.notify_one();
}

bool JobQueue::wait(const std::stop_token& stop,
                    std::optional<std::chrono::steady_clock::time_point> deadline) {
  std::unique_lock lock(mutex_);
  const auto news = [&] { return !empty() || refusal_; };
  awaited_ = true;
  deadline ? arrived_.wait_until(lock, stop, *deadline, news) : arrived_.wait(lock, stop, news);
  awaited_ = false;
  return !stop.stop_requested() && !(refusal_ && empty());
}

bool JobQueue::needs_model() {
  const std::lock_guard lock(mutex_);
  drop_cancelled();
  return !jobs_.empty() || std::ranges::any_of(errands_, [](const Errand& errand) {
    return errand.moment != Errand::Moment::any_time;
  });
}

std::optional<Job> JobQueue::take_job() {
  const std::lock_guard lock(mutex_);
  drop_cancelled();
  if (jobs_.empty()) return std::nullopt;
  Job job = std::move(jobs_.front());
  jobs_.pop_front();
  return job;
}

std::optional<Errand> JobQueue::take_errand(Errand::Moment now) {
  const std::lock_guard lock(mutex_);
  const auto due = std::ranges::find_if(errands_, [&](const Errand& errand) { return errand.moment <= now; });
  if (due == errands_.end()) return std::nullopt;
  Errand errand = std::move(*due);
  errands_.erase(due);
  return errand;
}

size_t JobQueue::turn_away(const RequestError& reason) {
  std::unique_lock lock(mutex_);
  const std::deque<Job> waiting = std::exchange(jobs_, {});
  const std::deque<Errand> errands = std::exchange(errands_, {});
  lock.unlock();
  for (const Job& job : waiting) job.sink(reason);
  for (const Errand& errand : errands) errand.fail(reason);
  return waiting.size();
}

void JobQueue::drain(const RequestError& reason) {
  const std::lock_guard lock(mutex_);
  if (!closed_) refusal_ = reason;
  arrived_.notify_one();
}

void JobQueue::close(const RequestError& reason) {
  {
    const std::lock_guard lock(mutex_);
    refusal_ = reason;
    closed_ = true;
  }
  turn_away(reason);
}

void JobQueue::require_open() {
  const std::lock_guard lock(mutex_);
  if (refusal_) throw RequestError(*refusal_);
}

QueueStatus JobQueue::status() {
  const std::lock_guard lock(mutex_);
  drop_cancelled();
  return {
      .waiting = jobs_.size(), .capacity = capacity_, .cancelled = cancelled_, .idle = awaited_ && empty()};
}

void JobQueue::drop_cancelled() {
  cancelled_ += std::erase_if(jobs_, [](const Job& job) { return job.cancelled.stop_requested(); });
}

}  // namespace strata
