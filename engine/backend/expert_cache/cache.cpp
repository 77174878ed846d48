#include "engine/backend/expert_cache/cache.h"

#include <algorithm>
#include <cassert>
#include <cmath>
#include <functional>
#include <limits>
#include <utility>

#include "kernels/limits.h"
#include "kernels/portable.h"

namespace strata::backend {

namespace {

// What a use adds to the bonus, in uses, and the share of it that is left a step later. On routing traces the
// hit rate is flat around these: from 15 to 100, and from 0.7 to 0.85, it moves by two points or so.
constexpr float kBonus = 40;
constexpr float kBonusKept = 0.7F;

constexpr float kStepsOfFetches = 16;  // over which their mean is taken

constexpr float kNeverEvicted = std::numeric_limits<float>::infinity();

// Less counts as 0, since subnormal numbers are slow.
constexpr float kLeastHeat = 1e-9F;

void fade(std::vector<float>& values, float kept) {
  for (float& value : values) value = value < kLeastHeat ? 0 : value * kept;
}

float kept_after(float kept, float steps) {
  const float left = std::pow(kept, steps);
  return left < kLeastHeat ? 0 : left;
}

}  // namespace

ExpertCache::ExpertCache(ExpertSizes sizes)
    : sizes_(std::move(sizes)),
      classes_(sizes_.classes.size()),
      heaps_(sizes_.class_of_layer.size()),
      slots_(sizes_.experts()),
      counts_(sizes_.experts()),
      bonuses_(sizes_.experts()),
      marks_(sizes_.experts()) {
  for (auto& heap : heaps_) heap.reserve(sizes_.experts_per_layer);
  missed_.reserve(sizes_.experts());
  for (const int size_class : sizes_.class_of_layer) ++classes_[size_class].fetches;  // a first guess
}

int ExpertCache::resident_count() const {
  size_t count = 0;
  for (const auto& heap : heaps_) count += heap.size();
  return static_cast<int>(count);
}

void ExpertCache::set_in_ram(ExpertId expert, bool in_ram) { marks_[expert].not_in_ram = !in_ram; }

float ExpertCache::heat_as_victim(ExpertId expert) const {
  return marks_[expert].not_in_ram ? kNeverEvicted : heat(expert);
}

bool ExpertCache::can_come_in(ExpertId expert) const {
  return !slots_.has(expert) && !marks_[expert].incoming && !marks_[expert].not_in_ram;
}

std::vector<Placed> ExpertCache::reshape(const std::vector<Slab>& slabs) {
  std::vector<Placed> evicted;
  const auto stays = [&](size_t slab) {
    return slab < slabs.size() && slab < slabs_.size() && slabs[slab] == slabs_[slab];
  };
  const auto goes = [&](Slot slot) { return slot != kNoSlot && !stays(slot / sizes_.slab_bytes); };
  for (ExpertId expert = 0; expert < sizes_.experts(); ++expert) {
    assert(!marks_[expert].incoming);
    if (!goes(slots_[expert])) continue;
    evicted.push_back({expert, slots_[expert]});
    slots_.set(expert, kNoSlot);
  }
  for (auto& heap : heaps_)
    std::erase_if(heap, [&](const Resident& resident) { return slots_[resident.expert] == kNoSlot; });
  ranked_ = false;
  for (ClassState& state : classes_) {
    std::erase_if(state.empty, goes);
    state.slots = 0;
  }
  for (size_t index = 0; index < slabs.size(); ++index) {
    const Slab& slab = slabs[index];
    classes_[slab.size_class].slots += slab.slots;
    for (int slot = 0; slot < slab.slots && !stays(index); ++slot) {
      classes_[slab.size_class].empty.push_back(index * sizes_.slab_bytes +
                                                slot * sizes_.classes[slab.size_class].bytes);
    }
  }
  slabs_ = slabs;
  return evicted;
}

void ExpertCache::add_heat(ExpertId expert, float count, float bonuses) {
  counts_[expert] += count;
  bonuses_[expert] += bonuses * kBonus;
  if (slots_[expert] == kNoSlot && !marks_[expert].missed) {
    marks_[expert].missed = true;
    missed_.push_back(expert);
  }
}

void ExpertCache::set_use_counts(std::vector<float> counts) {
  counts_ = std::move(counts);
  ranked_ = false;
}

void ExpertCache::age(float decay) {
  fade(counts_, decay);
  fade(bonuses_, kBonusKept);
  for (ClassState& state : classes_)
    state.fetches = std::max(kLeastHeat, state.fetches - state.fetches / kStepsOfFetches);
  ranked_ = false;
}

void ExpertCache::replay(std::span<const std::vector<ExpertId>> steps, float decay) {
  auto left = static_cast<float>(steps.size());
  fade(counts_, kept_after(decay, left));
  fade(bonuses_, kept_after(kBonusKept, left));
  for (const std::vector<ExpertId>& experts : steps) {
    const float count = kept_after(decay, --left);
    const float bonuses = kept_after(kBonusKept, left);
    for (const ExpertId expert : experts) add_heat(expert, count, bonuses);
  }
  ranked_ = false;
}

void ExpertCache::rank() {
  if (std::exchange(ranked_, true)) return;
  for (auto& heap : heaps_) {
    for (Resident& resident : heap) resident.heat = heat_as_victim(resident.expert);
    std::ranges::make_heap(heap, std::greater{});
  }
}

// The mean and two deviations of a Poisson count leave room for bursts, unless the experts are so few and
// large that the empty slots would be missed.
int ExpertCache::spares_wanted(int size_class) const {
  const auto& [empty, slots, fetches] = classes_[size_class];
  if (slots >= sizes_.experts_in(size_class)) return 0;
  const int burst = static_cast<int>(fetches + 2 * std::sqrt(fetches)) + 2;
  return std::min({slots / 4, ceil_div(slots, 16), burst, kMostSpares});
}

void ExpertCache::count_fetch(ExpertId expert) {
  classes_[sizes_.class_of(expert)].fetches += 1 / kStepsOfFetches;
}

std::span<const Slot> ExpertCache::offer_spares(int size_class) {
  std::vector<Slot>& empty = classes_[size_class].empty;
  while (std::ssize(empty) < spares_wanted(size_class)) {
    const std::optional<ExpertId> victim = victim_among(sizes_.classes[size_class].layers);
    if (!victim) break;
    empty.push_back(evict(*victim));
  }
  return empty;
}

void ExpertCache::admit_landed(Placed landed) {
  std::vector<Slot>& empty = classes_[sizes_.class_of(landed.expert)].empty;
  const auto spare = std::ranges::find(empty, landed.slot);
  assert(spare != empty.end());
  *spare = empty.back();
  empty.pop_back();
  admit(landed);
}

std::vector<Placed> ExpertCache::plan_fill() {
  std::vector<ExpertId> absent;
  for (ExpertId expert = 0; expert < sizes_.experts(); ++expert) {
    if (can_come_in(expert)) absent.push_back(expert);
  }
  sort_hottest_first(absent);
  std::vector<Placed> copies;
  for (const ExpertId expert : absent) {
    std::vector<Slot>& empty = classes_[sizes_.class_of(expert)].empty;
    if (empty.empty()) continue;
    copies.push_back({expert, empty.back()});
    empty.pop_back();
    marks_[expert].incoming = true;
  }
  return copies;
}

std::vector<Placed> ExpertCache::plan_swaps(int most) {
  sort_hottest_first(missed_);
  std::vector<Placed> copies;
  for (const ExpertId expert : missed_) {
    marks_[expert].missed = false;
    if (std::ssize(copies) == most || !can_come_in(expert)) continue;
    const int size_class = sizes_.class_of(expert);
    // RAM may have had too few experts for `plan_fill`.
    if (std::vector<Slot>& empty = classes_[size_class].empty;
        std::ssize(empty) > spares_wanted(size_class)) {
      copies.push_back({expert, empty.back()});
      empty.pop_back();
      marks_[expert].incoming = true;
      continue;
    }
    const int layer = sizes_.layer_of(expert);
    const std::optional<ExpertId> victim =
        victim_among(equal_quotas_ ? std::span<const int>(&layer, 1) : sizes_.classes[size_class].layers);
    if (!victim || heat(*victim) >= use_count(expert)) continue;
    copies.push_back({expert, evict(*victim)});
    marks_[expert].incoming = true;
  }
  missed_.clear();
  return copies;
}

Slot ExpertCache::admit_for_chunk(ExpertId expert, std::span<const int> uses) {
  const auto rows = [&](ExpertId id) { return static_cast<float>(uses[id % sizes_.experts_per_layer]); };
  const auto heat_of = [&](const Resident& resident) {
    return rows(resident.expert) > 0 ? kNeverEvicted : heat_as_victim(resident.expert);
  };
  std::vector<Resident>& heap = heaps_[sizes_.layer_of(expert)];
  const auto victim = std::ranges::min_element(heap, {}, heat_of);
  if (!can_come_in(expert) || victim == heap.end() || heat_of(*victim) >= heat(expert) + rows(expert))
    return kNoSlot;
  const Slot slot = slots_[victim->expert];
  slots_.set(victim->expert, kNoSlot);
  slots_.set(expert, slot);
  victim->expert = expert;
  ranked_ = false;
  return slot;
}

void ExpertCache::commit(std::span<const Placed> copied) {
  for (const Placed& placed : copied) {
    marks_[placed.expert].incoming = false;
    if (slots_[placed.expert] == kNoSlot) {
      admit(placed);
    } else {  // A step has fetched it meanwhile. The GPU's table may name either slot.
      slots_.set(placed.expert, slots_[placed.expert]);
      classes_[sizes_.class_of(placed.expert)].empty.push_back(placed.slot);
    }
  }
}

// Among equals the layers take turns, so that a cache that knows nothing yet is spread evenly.
void ExpertCache::sort_hottest_first(std::vector<ExpertId>& experts) const {
  std::ranges::sort(experts, {}, [&](ExpertId expert) {
    return std::tuple(-heat(expert), expert % sizes_.experts_per_layer, expert);
  });
}

const ExpertCache::Resident& ExpertCache::coldest_in(int layer) {
  std::vector<Resident>& heap = heaps_[layer];
  while (heap.front().heat != heat_as_victim(heap.front().expert)) {
    std::ranges::pop_heap(heap, std::greater{});
    heap.back().heat = heat_as_victim(heap.back().expert);
    std::ranges::push_heap(heap, std::greater{});
  }
  return heap.front();
}

std::optional<ExpertId> ExpertCache::victim_among(std::span<const int> layers) {
  rank();
  const auto order = [&](int layer) {
    const auto residents = std::ssize(heaps_[layer]);
    return std::tuple(equal_quotas_ ? -residents : 0, coldest_in(layer).heat, -residents);
  };
  std::optional<int> loser;
  for (const int layer : layers) {
    if (heaps_[layer].empty() || coldest_in(layer).heat == kNeverEvicted) continue;
    if (!loser || order(layer) < order(*loser)) loser = layer;
  }
  return loser ? std::optional(coldest_in(*loser).expert) : std::nullopt;
}

Slot ExpertCache::evict(ExpertId victim) {
  std::vector<Resident>& heap = heaps_[sizes_.layer_of(victim)];
  assert(heap.front().expert == victim);
  std::ranges::pop_heap(heap, std::greater{});
  heap.pop_back();
  const Slot slot = slots_[victim];
  slots_.set(victim, kNoSlot);
  return slot;
}

void ExpertCache::admit(Placed placed) {
  assert(slots_[placed.expert] == kNoSlot);
  slots_.set(placed.expert, placed.slot);
  std::vector<Resident>& heap = heaps_[sizes_.layer_of(placed.expert)];
  heap.push_back({heat_as_victim(placed.expert), placed.expert});
  std::ranges::push_heap(heap, std::greater{});
}

}  // namespace strata::backend
