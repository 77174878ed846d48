// Keeps the books of VRAM and RAM in step with their memory: resizing, lending scratch memory to prefill, and
// moving hot experts up. The host alone decides placement, and only between steps.
//
// Owned by the decode thread.
#pragma once

#include "engine/backend/expert_cache/overlap.h"
#include "engine/backend/expert_cache/ram_mover.h"
#include "engine/backend/expert_cache/swapper.h"
#include "engine/backend/options.h"
#include "engine/backend/status.h"
#include "kernels/mailbox.h"

namespace strata::backend {

// The first `scratch` slabs are always there, since prefill borrows them. Between prompts they hold experts.
struct SlabLimits {
  int scratch = 0;
  int most = 0;
};

class Residency {
 public:
  // `memory` must outlive this. RAM, and then VRAM, start with the experts that `profile` (see
  // BackendOptions) says are used most.
  Residency(ExpertSizes sizes, SlabLimits limits, std::span<const RamSlab> ram, CacheMemory& memory,
            const CpuSet& housekeeping, std::span<const float> profile = {});

  // Call it first. `read(experts)` must bring them from the file to their slots. VRAM is empty until `place`.
  void load_ram(const auto& read) {
    const std::vector<Placed> experts = ram_.plan_fill();
    read(experts);
    ram_.commit(experts);
  }

  // Takes up the settings. If the cache's limit has changed, resizes and fills it.
  void place(const Placement& placement);
  void set_scratch_slabs(int slabs);
  // For the KV cache, which takes its memory from here. Slabs go at once, and come back in `take_back`.
  void set_most_slabs(int slabs);

  // Empties the start of the address range, and fills it again: with overlap, beside the next steps.
  void lend(uint64_t bytes);
  void take_back();
  // Takes back, and waits for the copies.
  void settle() {
    take_back();
    finish_copies();
  }

  // A step calls these in order. `begin_step` commits the copies that have landed and starts the next ones;
  // with overlap it never waits for one. The edits come after the spares, since making those evicts experts.
  void begin_step();
  std::span<const Slot> spares(int size_class);
  void make_ram_spares() { ram_.make_spares(); }
  void take_edits(const auto& apply) { cache_.take_edits(apply); }
  void take_ram_edits(const auto& apply) { ram_.take_edits(apply); }
  void while_stepping();
  void record_disk_read(Placed read);  // Its slot is a spare of RAM, or kNoSlot.
  void record(ExpertId expert, ExpertSource source, Slot landed_in = kNoSlot);
  void end_step(double seconds) { overlap_.observe(seconds); }
  // Adds to what the next batch of swaps may copy. Until the first call only adapt-swaps limits that.
  void allow_swaps(double bytes) { swap_bytes_ = swap_bytes_.value_or(0) + bytes; }

  // See ExpertCache. Between `lend` and the chunk's end.
  Slot admit_for_chunk(ExpertId expert, std::span<const int> uses) {
    return placement_->adapt_every > 0 ? cache_.admit_for_chunk(expert, uses) : kNoSlot;
  }
  void record_short_chunk(const ExpertCounts& counts) { short_chunks_ += counts; }

  // How many of a chunk's rows chose an expert, and the experts of each of its last rows.
  void record_chunk(ExpertId expert, int rows) { ram_.count_uses(expert, static_cast<float>(rows)); }
  void record_last_rows(std::span<const std::vector<ExpertId>> rows);

  [[nodiscard]] const RamCache& ram() const { return ram_; }
  [[nodiscard]] const ExpertCache& cache() const { return cache_; }
  [[nodiscard]] const std::vector<float>& profile() const { return profile_; }
  [[nodiscard]] std::vector<LayerResidency> layers() const;
  [[nodiscard]] int mapped_slabs() const { return mapped_; }
  [[nodiscard]] uint64_t mapped_bytes() const { return mapped_ * cache_.sizes().slab_bytes; }

  // Fills in the fields that speak of the cache, and adds its notes.
  void describe(BackendStatus& status) const;

 private:
  struct LayerTotals {
    ExpertCounts counts;
    uint64_t swaps = 0;
  };

  int take_swap_allowance();
  void finish_copies();
  void resize_and_fill();
  void resize();
  void reshape();
  [[nodiscard]] std::vector<Placed> from_ram(std::vector<Placed> experts) const;
  void bring_in(std::vector<Placed> experts);
  void copy_now(std::vector<Placed> experts);
  void add_to_profile(ExpertId expert);
  void age();

  ExpertCache cache_;
  RamCache ram_;
  SlabLimits limits_;
  CacheMemory& memory_;
  Swapper swapper_;
  RamMover mover_;
  OverlapChoice overlap_;
  std::optional<Placement> placement_;
  std::vector<Slab> slabs_;
  int mapped_ = 0;
  int lent_ = 0;
  bool resize_due_ = false;
  std::string shortfall_;  // why the cache is smaller than was asked
  std::optional<double> swap_bytes_;
  int steps_since_swaps_ = 0;
  int steps_since_decay_ = 0;
  std::vector<LayerTotals> totals_;
  ExpertCounts short_chunks_;

  // Uses by expert over a long time, which decide how the slabs are shared between the sizes.
  std::vector<float> profile_;
  double profile_uses_ = 0;
  double uses_when_shared_ = 0;
};

}  // namespace strata::backend
