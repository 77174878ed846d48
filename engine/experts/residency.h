// Keeps the expert cache's books and its memory in step: resizing, lending scratch memory to prefill, and
// swapping hot experts in. The host alone decides placement, and only between steps.
//
// Owned by the decode thread.
#pragma once

#include "engine/backend/options.h"
#include "engine/backend/status.h"
#include "engine/experts/swapper.h"

namespace strata {

// The first `scratch` slabs are always there, since prefill borrows them. Between prompts they hold experts.
struct SlabLimits {
  int scratch = 0;
  int most = 0;
};

class Residency {
 public:
  // `memory` must outlive this. Nothing is resident until `place` is called.
  Residency(ExpertSizes sizes, SlabLimits limits, CacheMemory& memory, const CpuSet& housekeeping);

  // Resizes the cache and fills it, if its limit has changed, and takes up the other settings.
  void place(const Placement& placement);

  // Empties the start of the address range. The next step takes it back.
  void lend(uint64_t bytes);

  // Commits the swaps that have landed and starts the next ones. With `overlap` it never waits for one.
  // Afterwards the step takes its spare slots, and then the cache's edits.
  void begin_step(bool overlap);
  std::span<const Slot> spares(int size_class);

  // Lets a step's worth of time pass for the use counts.
  void age();

  [[nodiscard]] ExpertCache& cache() { return cache_; }
  [[nodiscard]] const ExpertCache& cache() const { return cache_; }
  [[nodiscard]] uint64_t mapped_bytes() const { return mapped_ * cache_.sizes().slab_bytes; }
  [[nodiscard]] SwapCounts swaps() const { return swaps_; }

 private:
  void reshape();
  void copy_now(const std::vector<Placed>& experts);

  ExpertCache cache_;
  SlabLimits limits_;
  CacheMemory& memory_;
  Swapper swapper_;
  Placement placement_;
  std::vector<Slab> slabs_;
  int mapped_ = 0;
  int lent_ = 0;
  int steps_since_swaps_ = 0;
  int steps_since_decay_ = 0;
  SwapCounts swaps_;
};

}  // namespace strata
