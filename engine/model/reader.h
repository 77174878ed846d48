// Reads weights on many threads at once: one thread cannot keep up with a fast disk, nor with the page
// faults of fresh memory.
#pragma once

#include <cstdint>
#include <functional>
#include <utility>

#include "engine/backend/options.h"
#include "engine/platform/cpu_plan.h"

namespace strata {

class WeightReader {
 public:
  // `progress` may be empty. `total_bytes` is what all the jobs together will read.
  WeightReader(CpuSet cpus, LoadProgress progress, uint64_t total_bytes)
      : cpus_(std::move(cpus)), progress_(std::move(progress)), total_bytes_(total_bytes) {}

  // Runs the jobs 0 to count - 1, each of which returns the bytes that it has read. The threads have
  // ended when this returns. The first exception stops the rest and is thrown here. Where the system
  // refuses threads (TasksMax=), fewer do the jobs, or the caller alone.
  void run(size_t count, const std::function<uint64_t(size_t job)>& job) const;

 private:
  CpuSet cpus_;
  LoadProgress progress_;
  uint64_t total_bytes_;
};

}  // namespace strata
