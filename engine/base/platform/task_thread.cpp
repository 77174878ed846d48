#include "engine/base/platform/task_thread.h"

#include <utility>

#include "engine/base/log.h"
#include "engine/base/platform/threads.h"

namespace strata {

TaskThread::TaskThread(const CpuSet& cpus)
    : thread_([this, cpus](const std::stop_token& stop) {
        place_this_thread(ThreadRole::housekeeping, cpus);
        while (const std::function<void()> task = next(stop)) {
          try {
            task();
          } catch (const std::exception& error) {
            log::warning("{}", error.what());
          }
        }
      }) {}

void TaskThread::post(std::function<void()> task) {
  const std::lock_guard lock(mutex_);
  tasks_.push_back(std::move(task));
  posted_.notify_one();
}

std::future<void> TaskThread::submit(std::function<void()> task) {
  const auto packaged = std::make_shared<std::packaged_task<void()>>(std::move(task));
  std::future<void> done = packaged->get_future();
  post([packaged] { (*packaged)(); });
  return done;
}

void TaskThread::flush() {
  submit([] {}).wait();
}

// Returns an empty function once a stop is requested and no task is left.
std::function<void()> TaskThread::next(const std::stop_token& stop) {
  std::unique_lock lock(mutex_);
  if (!posted_.wait(lock, stop, [&] { return !tasks_.empty(); })) return nullptr;
  std::function<void()> task = std::move(tasks_.front());
  tasks_.pop_front();
  return task;
}

}  // namespace strata
