// Decides which experts live in GPU memory: the hottest.
//
// An expert's heat has two parts. Its use count decays slowly and follows the topic. A bonus for each use
// fades within a few steps, since a token shares a third of its experts with the one before. A slow count
// alone loses to LRU in a small cache, and a quick one only matches it in a large one.
//
// This is bookkeeping only. The cache names the slots to fill and the caller copies the weights, so every
// policy can be tested by replaying a routing trace. An expert counts as resident once its copy has been
// committed. Change residency only between steps, and apply its edits to the GPU's table before the next one:
// then no running step can read a slot that is being reused.
//
// Owned by the decode thread.
#pragma once

#include <span>
#include <vector>

#include "engine/backend/expert_cache/slot_table.h"

namespace strata::backend {

class ExpertCache {
 public:
  // The cache starts without slabs.
  explicit ExpertCache(ExpertSizes sizes);

  [[nodiscard]] const ExpertSizes& sizes() const { return sizes_; }
  [[nodiscard]] Slot slot_of(ExpertId expert) const { return slots_[expert]; }
  [[nodiscard]] int resident_count() const;
  [[nodiscard]] bool is_incoming(ExpertId expert) const { return marks_[expert].incoming; }

  // Only an expert that RAM has can be copied in, or be chosen as a victim. At first all count as being
  // there.
  void set_in_ram(ExpertId expert, bool in_ram);

  // Slabs that change or go lose their experts, which are returned with their old slots. No copy may be under
  // way.
  std::vector<Placed> reshape(const std::vector<Slab>& slabs);

  // With equal quotas a swap stays within its layer, and spares come from the fullest layer. Otherwise room
  // is made wherever the coldest expert of the right size is.
  void set_equal_quotas(bool equal) { equal_quotas_ = equal; }

  void count_use(ExpertId expert) { add_heat(expert, 1, 1); }
  [[nodiscard]] float use_count(ExpertId expert) const { return counts_[expert]; }
  void set_use_counts(std::vector<float> counts);
  void sort_hottest_first(std::vector<ExpertId>& experts) const;

  // Lets one step pass, in which the use counts are multiplied by `decay`.
  void age(float decay);
  // As `age` and then `count_use` for each step's experts, but it goes over all the experts only once.
  void replay(std::span<const std::vector<ExpertId>> steps, float decay);
  // Rebuilds the eviction heaps, which `age` has outdated. The next eviction would do so itself. Calling this
  // while the GPU runs a step takes the work off the critical path.
  void rank();

  // Empty slots in which the next step's fetched experts may land, by how many the latest steps have fetched.
  // Cold experts make way for them. The span lasts until the cache next changes.
  std::span<const Slot> offer_spares(int size_class);
  void count_fetch(ExpertId expert);  // once for each row, so a window errs toward more spares
  void admit_landed(Placed landed);

  // These two reserve slots for the hottest absent experts, for the caller to copy and then commit.
  // `plan_fill` takes the empty slots. `plan_swaps` evicts colder experts, and looks only at the
  // experts that have missed since its last call: no other can have overtaken a resident one. A swap takes
  // the link for as long as a fetch does, so a bonus does not earn one: the use count alone must beat the
  // victim's heat.
  std::vector<Placed> plan_fill();
  std::vector<Placed> plan_swaps(int most);
  void commit(std::span<const Placed> copied);

  // For an expert that a chunk is about to fetch. `uses` counts the chunk's rows for each expert of that
  // layer. If it is hotter than a resident of the layer that the chunk does not use, it takes that one's
  // slot, to which the caller must copy it. Otherwise this returns kNoSlot.
  Slot admit_for_chunk(ExpertId expert, std::span<const int> uses);

  void take_edits(const auto& apply) { slots_.take_edits(apply); }

 private:
  struct Marks {
    bool missed : 1;
    bool incoming : 1;
    bool not_in_ram : 1;
  };

  // A layer's residents are a heap with the coldest on top. Until the next `age` heat only rises, so an
  // entry may lag behind its expert and is brought up to date when it reaches the top. An expert that RAM has
  // gained since is passed over until then.
  struct Resident {
    float heat;
    ExpertId expert;

    auto operator<=>(const Resident&) const = default;
  };

  struct ClassState {
    std::vector<Slot> empty;
    int slots = 0;
    float fetches = 0;  // in a step, lately
  };

  [[nodiscard]] float heat(ExpertId expert) const { return counts_[expert] + bonuses_[expert]; }
  void add_heat(ExpertId expert, float count, float bonuses);
  [[nodiscard]] int spares_wanted(int size_class) const;
  [[nodiscard]] float heat_as_victim(ExpertId expert) const;
  [[nodiscard]] bool can_come_in(ExpertId expert) const;
  const Resident& coldest_in(int layer);
  std::optional<ExpertId> victim_among(std::span<const int> layers);
  Slot evict(ExpertId victim);
  void admit(Placed placed);

  ExpertSizes sizes_;
  std::vector<Slab> slabs_;
  std::vector<ClassState> classes_;
  std::vector<std::vector<Resident>> heaps_;  // by layer
  bool ranked_ = true;
  bool equal_quotas_ = false;

  // By expert.
  SlotTable slots_;
  std::vector<float> counts_;
  std::vector<float> bonuses_;
  std::vector<Marks> marks_;

  std::vector<ExpertId> missed_;
};

}  // namespace strata::backend
