#include "engine/model/reader.h"

#include <algorithm>
#include <atomic>
#include <exception>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/platform/threads.h"

namespace strata {

void WeightReader::run(size_t count, const std::function<uint64_t(size_t job)>& job) const {
  std::atomic<size_t> next = 0;
  std::once_flag failed;
  std::exception_ptr failure;
  const auto work = [&](int index) {
    try {
      place_this_thread(Role::loader, cpus_, index);
      for (size_t mine = next++; mine < count; mine = next++) {
        const uint64_t bytes = job(mine);
        if (progress_) progress_(bytes, total_bytes_);
      }
    } catch (...) {
      next = count;
      std::call_once(failed, [&] { failure = std::current_exception(); });
    }
  };

  // Even on one CPU, a disk needs several requests in flight.
  const size_t thread_count = std::min(count, std::clamp<size_t>(cpus_.size(), 4, 32));
  std::vector<std::jthread> threads;
  threads.reserve(thread_count);
  for (size_t index = 0; index < thread_count; ++index) threads.emplace_back(work, static_cast<int>(index));
  threads.clear();
  if (failure) std::rethrow_exception(failure);
}

}  // namespace strata
