#include "engine/base/platform/parallel_for.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <system_error>
#include <thread>
#include <vector>

#include "engine/base/platform/threads.h"

namespace strata {
namespace {

// No thread, if the system refuses one.
std::jthread start(const std::function<void(size_t)>& work, size_t index) {
  try {
    return std::jthread(std::cref(work), index);
  } catch (const std::system_error&) {
    return {};
  }
}

}  // namespace

void parallel_for(const CpuSet& cpus, size_t count, const std::function<void(size_t job)>& job) {
  // Even on one CPU, a disk needs several requests in flight.
  const size_t thread_count = std::min(count, std::clamp<size_t>(cpus.size(), 4, 32));
  std::atomic<size_t> next = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto take_jobs = [&] {
    try {
      for (size_t mine = next++; mine < count; mine = next++) job(mine);
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };
  const std::function<void(size_t)> work = [&](size_t index) {
    place_this_thread(ThreadRole::loader, cpus, static_cast<int>(index));
    // The first thread starts the others. Those of a pinned caller would all queue for its one CPU.
    std::vector<std::jthread> others;
    while (index == 0 && others.size() + 1 < thread_count) others.push_back(start(work, others.size() + 1));
    take_jobs();
  };
  if (std::jthread first = start(work, 0); !first.joinable()) take_jobs();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace strata
