#include "engine/serve/reply/mask_worker.h"

#include <pthread.h>
#include <sched.h>
#include <unistd.h>

#include <array>
#include <utility>

#include "engine/base/platform/threads.h"

namespace strata::serve {
namespace {

// A new thread has its creator's CPUs, and on the core of the spinning decode thread it would wait long
// before it could move itself. The main thread has the housekeeping CPUs.
void move_to_housekeeping(pthread_t thread) {
  std::array<cpu_set_t, 8> cpus{};
  if (::sched_getaffinity(::getpid(), sizeof cpus, cpus.data()) == 0)
    ::pthread_setaffinity_np(thread, sizeof cpus, cpus.data());
}

}  // namespace

bool MaskWorker::ready(grammar::Constraint& constraint, std::chrono::milliseconds timeout) {
  if (!done_.valid()) {
    if (constraint.prepare(kInlineMaskWork)) return true;
    // If the thread had ended, its handle would stand for the caller, which would then lose its core.
    std::promise<void> moved;
    std::packaged_task<void(const std::stop_token&)> task(
        [&constraint, start = moved.get_future()](const std::stop_token& stop) {
          start.wait();
          name_this_thread(ThreadRole::housekeeping);
          constraint.prepare(grammar::kAnyWork, stop);
        });
    done_ = task.get_future();
    thread_ = std::jthread(std::move(task));
    move_to_housekeeping(thread_.native_handle());
    moved.set_value();
    return false;
  }
  if (done_.wait_for(timeout) != std::future_status::ready) return false;
  done_.get();
  return true;
}

}  // namespace strata::serve
