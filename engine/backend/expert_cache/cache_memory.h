// The GPU's side of the expert cache: memory that comes in slabs, and the copies between it and RAM.
// Tests put a simulated device behind it.
#pragma once

#include <atomic>
#include <span>

#include "engine/backend/expert_cache/cache.h"

namespace strata::backend {

// A background read lets every other read go first.
enum class ReadPriority { foreground, background };

// Every call throws DeviceFault if the device has failed.
class CacheMemory {
 public:
  // Between steps only. Returns how many slabs there now are: a growth that fails keeps the old number.
  virtual int resize(int slabs) = 0;

  // Returns when the experts are in their slots.
  virtual void copy(std::span<const Placed> experts) = 0;

  // Only queues the copies, beside the steps. Each expert enters the GPU's table as soon as it has landed, so
  // even the running step can use it. When all have, some other thread stores `batch` in `landed` with
  // release. After a failure nobody does, so whoever waits must call `check` too.
  virtual void start_copy(std::span<const Placed> experts, uint64_t batch, std::atomic<uint64_t>& landed) = 0;
  virtual void check() = 0;

  // The other way: returns when the experts are in their slots of RAM, from VRAM or from the file. One thread
  // at a time, beside the steps. Throws an Error if the disk fails.
  virtual void fill_ram(std::span<const Placed> experts, ReadPriority priority) = 0;

 protected:
  ~CacheMemory() = default;
};

}  // namespace strata::backend
