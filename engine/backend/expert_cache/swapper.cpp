#include "engine/backend/expert_cache/swapper.h"

#include <cassert>
#include <chrono>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/platform/running_time.h"
#include "engine/base/platform/threads.h"

namespace strata::backend {

Swapper::Swapper(CacheMemory& memory, const CpuSet& housekeeping)
    : memory_(memory), thread_([this, housekeeping](const std::stop_token& stop) {
        place_this_thread(ThreadRole::housekeeping, housekeeping);
        serve(stop);
      }) {}

Swapper::~Swapper() {
  try {
    finish();  // The device's callback writes to `landed_`.
  } catch (const std::exception& error) {
    log::warning("a batch of expert swaps was lost: {}", error.what());
  }
}

void Swapper::start(std::vector<Placed> experts) {
  assert(!busy_);
  if (experts.empty()) return;
  {
    const std::lock_guard lock(mutex_);
    experts_ = std::move(experts);
    ++batch_;
  }
  busy_ = true;
  started_.notify_one();
}

std::vector<Placed> Swapper::poll() {
  if (!busy_) return {};
  const std::lock_guard lock(mutex_);
  if (failure_) std::rethrow_exception(failure_);
  if (landed_.load(std::memory_order_acquire) != batch_) return {};
  busy_ = false;
  return std::exchange(experts_, {});
}

std::vector<Placed> Swapper::finish() {
  constexpr auto kTimeout = std::chrono::seconds(60);
  RunningTime waited;
  std::vector<Placed> landed = poll();
  for (; busy_; landed = poll()) {
    memory_.check();
    if (waited.elapsed() > kTimeout) {
      throw DeviceFault("copies to the GPU have not landed after {} s", kTimeout.count());
    }
    std::this_thread::yield();
  }
  return landed;
}

void Swapper::serve(const std::stop_token& stop) {
  uint64_t batch = 0;
  std::unique_lock lock(mutex_);
  while (started_.wait(lock, stop, [&] { return batch_ != batch; })) {
    batch = batch_;
    const std::vector<Placed> experts = experts_;
    lock.unlock();
    std::exception_ptr failure;
    try {
      memory_.start_copy(experts, batch, landed_);
    } catch (...) {
      failure = std::current_exception();
    }
    lock.lock();
    failure_ = failure;
  }
}

}  // namespace strata::backend
