// Decides which experts live in RAM. If it has room for all of them, it holds them in order and never
// changes.
//
// Otherwise it holds the hottest of those that VRAM does not, and the rest are only in the file. It also
// holds copies of VRAM's coldest experts, the reserve, since VRAM evicts only what RAM has. So no step waits
// for a copy back to RAM.
//
// Like ExpertCache this is bookkeeping only, and may change only between steps. Owned by the decode thread.
// During a step the CPU expert server reads `slot_of` and the spares.
#pragma once

#include "engine/backend/expert_cache/cache.h"
#include "engine/backend/expert_cache/ram_slabs.h"

namespace strata::backend {

class RamCache {
 public:
  // `vram` must outlive this, which keeps it informed of what RAM has. Until `plan_fill` is committed, that
  // is nothing.
  RamCache(ExpertCache& vram, std::span<const RamSlab> slabs);

  [[nodiscard]] const ExpertSizes& sizes() const { return vram_.sizes(); }
  [[nodiscard]] bool holds_all() const { return holds_all_; }
  [[nodiscard]] Slot slot_of(ExpertId expert) const { return slots_[expert]; }
  [[nodiscard]] bool only_on_disk(ExpertId expert) const { return !slots_.has(expert) && !in_vram(expert); }

  // Adds to an expert's long-run count. An expert near the border with the disk is used once in thousands of
  // tokens, which VRAM's use counts do not remember.
  void count_uses(ExpertId expert, float uses);
  [[nodiscard]] float heat(ExpertId expert) const;

  // Lists the candidates that the calls below choose from. It changes no slot, so it may run during a step.
  void rank();

  // Tops up the empty slots into which a step may read the experts that it misses.
  void make_spares();
  [[nodiscard]] std::span<const Slot> spares(int size_class) const { return classes_[size_class].empty; }
  void admit_landed(Placed landed);

  // These three reserve slots, for the caller to fill and then commit or cancel. One plan at a time.
  // The first fills an empty cache from the file.
  std::vector<Placed> plan_fill();
  // Completes the reserve, and reads experts that have become much hotter than some in RAM.
  std::vector<Placed> plan_moves(int most_copies, int most_reads);
  // Saves experts that VRAM has just given up, whose slots there still hold them, if they are hot enough.
  std::vector<Placed> plan_evacuation(std::vector<Placed> evicted);
  void commit(std::span<const Placed> filled);
  void cancel(std::span<const Placed> planned);

  void take_edits(const auto& apply) { slots_.take_edits(apply); }

 private:
  struct Candidate {
    float value;
    ExpertId expert;

    auto operator<=>(const Candidate&) const = default;
  };

  struct ClassState {
    int slots = 0;
    std::vector<Slot> empty;
    int spares_wanted = 0;
    std::vector<Candidate> victims;  // a heap with the least value on top
  };

  [[nodiscard]] bool in_vram(ExpertId expert) const { return vram_.slot_of(expert) != kNoSlot; }
  [[nodiscard]] float value_of_copy(ExpertId expert) const;
  void choose_reserve(int size_class);
  void list_candidates();
  Slot take_slot(ExpertId expert, float below);
  Slot evict(int size_class, float below);
  void set_slot(ExpertId expert, Slot slot);

  ExpertCache& vram_;
  std::vector<ClassState> classes_;
  bool holds_all_ = true;
  SlotTable slots_;

  std::vector<float> long_counts_;
  double long_total_ = 0;
  std::vector<bool> in_reserve_;
  std::vector<Candidate> to_copy_back_;  // the coldest last
  std::vector<Candidate> to_read_;       // a heap with the hottest on top
};

}  // namespace strata::backend
