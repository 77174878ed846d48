// Pinned threads that share a job's chunks with the thread that brings it.
//
// Chunks are claimed one at a time and in order, so a slow thread holds up little, and a chunk may wait
// for earlier ones. Idle workers spin for about a millisecond, which keeps them hot between the layers of
// a step, and then sleep. Every wait has a deadline.
//
// One thread at a time may call a pool, and any thread `wake` or `abort`. Only the constructor allocates.
#pragma once

#include <atomic>
#include <chrono>
#include <condition_variable>
#include <mutex>
#include <thread>
#include <vector>

#include "engine/base/platform/cpu_set.h"

namespace strata::backend {

inline constexpr size_t kCacheLine = 64;

class Pool {
 public:
  // Starts one worker on each of `cpus`, which may be empty. All are active. A wait gives up after
  // `timeout`, not counting time for which the whole process stood still.
  explicit Pool(const CpuSet& cpus, std::chrono::milliseconds timeout = std::chrono::seconds(30));
  Pool(const Pool&) = delete;
  Pool& operator=(const Pool&) = delete;
  ~Pool();

  [[nodiscard]] int workers() const { return static_cast<int>(workers_.size()); }
  [[nodiscard]] int active_workers() const { return active_; }

  // Later jobs use the first `count` workers, or all if there are fewer.
  void set_active_workers(int count);

  // Calls `work(chunk, thread)` for the chunks 0 to count - 1 and returns when all are done. `thread` is
  // 0 for the caller and 1 to workers() for the others. `work` must not throw.
  // Throws DeviceFault if a worker stalls or the pool was aborted; the pool is then lost.
  template <class Work>
  void run(int count, const Work& work) {
    run_job(count, {&work, [](const void* erased, int chunk, int thread) {
                      (*static_cast<const Work*>(erased))(chunk, thread);
                    }});
  }

  // For a chunk that needs earlier ones: spins until `counter` is `target`. False if the pool is lost,
  // and then the chunk should just return.
  [[nodiscard]] bool await(const std::atomic<int>& counter, int target);

  // Starts the active workers spinning, ahead of a job that should not have to wake them.
  void wake();

  // Ends every `await`. The running job throws once its claimed chunks have returned, later ones at once.
  void abort() { lost_ = true; }

 private:
  struct Job {
    const void* work = nullptr;
    void (*call)(const void* work, int chunk, int thread) = nullptr;
  };

  void run_job(int count, Job job);
  int take_chunks(int thread);
  void serve(int thread);
  void announce(uint64_t news);
  uint64_t next_epoch(uint64_t seen);
  void stop();

  // What idle workers watch. A worker asks for tickets only when this tells of a new job.
  alignas(kCacheLine) std::atomic<uint64_t> epoch_ = 0;
  Job job_;
  std::atomic<int> active_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> lost_ = false;

  // The job's number of chunks in the high half, and the next one to claim in the low half.
  alignas(kCacheLine) std::atomic<uint64_t> tickets_ = 0;
  alignas(kCacheLine) std::atomic<int> finished_ = 0;

  alignas(kCacheLine) std::atomic<int> sleeping_ = 0;
  std::atomic<int> parked_ = 0;  // workers that know that they are not active
  std::mutex mutex_;
  std::condition_variable new_epoch_;
  std::condition_variable activated_;
  std::chrono::milliseconds patience_;
  std::vector<std::thread> workers_;
};

}  // namespace strata::backend
