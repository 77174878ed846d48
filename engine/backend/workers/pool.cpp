#include "engine/backend/workers/pool.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/platform/running_time.h"
#include "engine/base/platform/threads.h"

namespace strata::backend {
namespace {

using Clock = std::chrono::steady_clock;

// Longer than the gap between two layers of a step, and between two steps.
constexpr auto kHotTime = std::chrono::milliseconds(1);

// The epoch counts jobs in its low half, and other reasons to look up in its high half.
constexpr uint64_t kNewJob = 1;
constexpr uint64_t kWakeUp = uint64_t{1} << 32;

// Spins until `done()` or for `limit`, and says which. Past kHotTime the thread that it waits for has
// probably lost its CPU, so it offers its own.
template <class Done>
bool spin_until(const Done& done, Clock::duration limit) {
  constexpr int kSpinsPerLook = 128;
  RunningTime clock;
  for (Clock::duration waited{}; waited < limit; waited = clock.elapsed()) {
    for (int spin = 0; spin < kSpinsPerLook; ++spin) {
      if (done()) return true;
      __builtin_ia32_pause();
    }
    if (waited > kHotTime) std::this_thread::yield();
  }
  return done();
}

}  // namespace

Pool::Pool(const CpuSet& cpus, std::chrono::milliseconds timeout)
    : active_(static_cast<int>(cpus.size())), patience_(timeout) {
  try {
    for (const int cpu : cpus) {
      workers_.emplace_back([this, cpu, index = workers()] {
        place_this_thread(ThreadRole::worker, {cpu}, index);
        --parked_;
        serve(index + 1);
      });
      ++parked_;
    }
  } catch (...) {
    stop();
    throw;
  }
  // Whoever lists the threads next finds them in their places.
  spin_until([&] { return parked_ == 0; }, patience_);
}

Pool::~Pool() { stop(); }

void Pool::stop() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  activated_.notify_all();
  wake();
  for (std::thread& worker : workers_) worker.join();
}

void Pool::set_active_workers(int count) {
  {
    const std::lock_guard lock(mutex_);
    active_ = std::clamp(count, 0, workers());
  }
  activated_.notify_all();
  wake();
  if (!spin_until([&] { return parked_ == workers() - active_; }, patience_)) abort();
}

void Pool::wake() { announce(kWakeUp); }

void Pool::announce(uint64_t news) {
  epoch_ += news;
  if (sleeping_ == 0) return;
  const std::lock_guard lock(mutex_);
  new_epoch_.notify_all();
}

void Pool::run_job(int count, Job job) {
  if (!lost_) {
    job_ = job;
    finished_.store(0, std::memory_order_relaxed);
    tickets_.store(static_cast<uint64_t>(count) << 32, std::memory_order_release);
    if (count > 1) announce(kNewJob);
    const int own = take_chunks(0);
    // An aborted job hands out no more chunks, but those that are out still use the caller's memory.
    const int claimed = lost_ ? std::min(count, static_cast<int>(tickets_.exchange(0) & INT32_MAX)) : count;
    if (!spin_until([&] { return finished_ == claimed - own; }, patience_)) abort();
    if (!lost_) return;
  }
  throw DeviceFault("the CPU's workers were stopped, or one of them stalled for {:g} s; restart the daemon",
                    std::chrono::duration<double>(patience_).count());
}

// A ticket carries its own job's number of chunks, and a job cannot end while one of its tickets is out.
// So however late a worker is, it never takes one job's chunk for another's: its ticket is either void
// or belongs to the job that `job_` describes.
int Pool::take_chunks(int thread) {
  int taken = 0;
  for (; !lost_.load(std::memory_order_relaxed); ++taken) {
    const uint64_t ticket = tickets_.fetch_add(1, std::memory_order_acquire);
    const auto chunk = static_cast<uint32_t>(ticket);
    if (chunk >= ticket >> 32) break;
    job_.call(job_.work, static_cast<int>(chunk), thread);
  }
  return taken;
}

bool Pool::await(const std::atomic<int>& counter, int target) {
  const auto reached = [&] { return counter.load(std::memory_order_acquire) == target; };
  if (!spin_until([&] { return reached() || lost_.load(std::memory_order_relaxed); }, patience_)) abort();
  return reached();
}

void Pool::serve(int thread) {
  uint32_t last_job = 0;
  for (uint64_t epoch = epoch_; !stopping_; epoch = next_epoch(epoch)) {
    if (thread > active_) {
      std::unique_lock lock(mutex_);
      ++parked_;
      activated_.wait(lock, [&] { return thread <= active_ || stopping_; });
      --parked_;
    }
    if (std::exchange(last_job, static_cast<uint32_t>(epoch)) == static_cast<uint32_t>(epoch)) continue;
    if (const int taken = take_chunks(thread); taken > 0)
      finished_.fetch_add(taken, std::memory_order_release);
  }
}

uint64_t Pool::next_epoch(uint64_t seen) {
  const auto changed = [&] { return epoch_ != seen || stopping_; };
  if (!spin_until(changed, kHotTime)) {
    std::unique_lock lock(mutex_);
    ++sleeping_;
    new_epoch_.wait(lock, changed);
    --sleeping_;
  }
  return epoch_;
}

}  // namespace strata::backend
