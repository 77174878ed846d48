#include "engine/backend/expert_cache/ram_cache.h"

#include <algorithm>
#include <cassert>
#include <functional>
#include <limits>
#include <numeric>
#include <tuple>

#include "engine/base/platform/headroom.h"
#include "kernels/portable.h"

namespace strata::backend {
namespace {

constexpr float kAnyValue = std::numeric_limits<float>::infinity();

// In uses for the mean expert. The long-run counts weigh about as much in the heat as VRAM's use counts do in
// the steady state, and are halved at the most.
constexpr double kLongRunWeight = 4;
constexpr double kMostLongRunUses = 512;

// A read must bring an expert that is twice as hot as the one that it replaces, and this much more. Otherwise
// chance would keep the disk busy.
constexpr float kLeastGain = 0.25F;

void for_each_in(const ExpertSizes& sizes, int size_class, const auto& visit) {
  for (const int layer : sizes.classes[size_class].layers) {
    for (int index = 0; index < sizes.experts_per_layer; ++index)
      visit(layer * sizes.experts_per_layer + index);
  }
}

}  // namespace

RamCache::RamCache(ExpertCache& vram, std::span<const RamSlab> slabs)
    : vram_(vram),
      classes_(sizes().classes.size()),
      slots_(sizes().experts()),
      long_counts_(sizes().experts()),
      in_reserve_(sizes().experts()) {
  for (int layer = static_cast<int>(slabs.size()) - 1; layer >= 0; --layer) {
    const int size_class = sizes().class_of_layer[layer];
    for (int slot = slabs[layer].slots - 1; slot >= 0; --slot)
      classes_[size_class].empty.push_back(slabs[layer].start + slot * sizes().classes[size_class].bytes);
    classes_[size_class].slots += slabs[layer].slots;
    holds_all_ = holds_all_ && slabs[layer].slots == sizes().experts_per_layer;
  }
  for (ExpertId expert = 0; expert < sizes().experts(); ++expert) vram_.set_in_ram(expert, false);
}

void RamCache::count_uses(ExpertId expert, float uses) {
  long_counts_[expert] += uses;
  long_total_ += uses;
  if (long_total_ < kMostLongRunUses * sizes().experts()) return;
  for (float& count : long_counts_) count /= 2;
  long_total_ /= 2;
}

float RamCache::heat(ExpertId expert) const {
  const double weight = kLongRunWeight * sizes().experts();
  return vram_.use_count(expert) +
         static_cast<float>(long_counts_[expert] * weight / std::max(weight, long_total_));
}

// A copy of what VRAM has is worth less than any other expert, and least if VRAM will keep it longest.
float RamCache::value_of_copy(ExpertId expert) const {
  if (vram_.is_incoming(expert)) return kAnyValue;
  if (!in_vram(expert)) return heat(expert);
  return in_reserve_[expert] ? kAnyValue : -1 - vram_.use_count(expert);
}

void RamCache::rank() {
  if (holds_all_) return;
  std::fill(in_reserve_.begin(), in_reserve_.end(), false);
  to_copy_back_.clear();
  for (int size_class = 0; size_class < std::ssize(classes_); ++size_class) choose_reserve(size_class);
  std::ranges::sort(to_copy_back_, std::greater{});
  list_candidates();
}

void RamCache::choose_reserve(int size_class) {
  // Among equals one that has its copy already stays in the reserve.
  std::vector<std::tuple<float, bool, ExpertId>> residents;
  for_each_in(sizes(), size_class, [&](ExpertId expert) {
    if (in_vram(expert)) residents.emplace_back(vram_.use_count(expert), !slots_.has(expert), expert);
  });
  const auto count = static_cast<int>(residents.size());
  if (count == sizes().experts_in(size_class)) return;  // VRAM will evict none.
  const int reserved = std::min(ceil_div(count, kVramExpertsPerReserved),
                                ceil_div(classes_[size_class].slots, kRamSlotsPerReserved));
  std::ranges::nth_element(residents, residents.begin() + reserved);
  for (const auto& [uses, lacks_copy, expert] : std::span(residents).first(reserved)) {
    in_reserve_[expert] = true;
    if (lacks_copy) to_copy_back_.push_back({uses, expert});
  }
}

void RamCache::list_candidates() {
  to_read_.clear();
  for (int size_class = 0; size_class < std::ssize(classes_); ++size_class) {
    ClassState& state = classes_[size_class];
    state.victims.clear();
    int on_disk = 0;
    for_each_in(sizes(), size_class, [&](ExpertId expert) {
      if (slots_.has(expert)) {
        state.victims.push_back({value_of_copy(expert), expert});
      } else if (!in_vram(expert)) {
        to_read_.push_back({heat(expert), expert});
        ++on_disk;
      }
    });
    std::ranges::make_heap(state.victims, std::greater{});
    // Two for each layer leave room for bursts. Each spare keeps another expert on the disk.
    const auto layers = static_cast<int>(sizes().classes[size_class].layers.size());
    state.spares_wanted = std::min({2 * layers + 2, state.slots / 4, on_disk / 2});
  }
  std::ranges::make_heap(to_read_);
}

void RamCache::make_spares() {
  for (int size_class = 0; size_class < std::ssize(classes_); ++size_class) {
    ClassState& state = classes_[size_class];
    while (std::ssize(state.empty) < state.spares_wanted) {
      const Slot slot = evict(size_class, kAnyValue);
      if (slot == kNoSlot) break;
      state.empty.push_back(slot);
    }
  }
}

void RamCache::admit_landed(Placed landed) {
  [[maybe_unused]] const size_t taken =
      std::erase(classes_[sizes().class_of(landed.expert)].empty, landed.slot);
  assert(taken == 1);
  commit({&landed, 1});
}

std::vector<Placed> RamCache::plan_fill() {
  std::vector<ExpertId> order(sizes().experts());
  std::iota(order.begin(), order.end(), 0);
  if (!holds_all_) vram_.sort_hottest_first(order);
  std::vector<Placed> reads;
  for (const ExpertId expert : order) {
    if (const Slot slot = take_slot(expert, 0); slot != kNoSlot) reads.push_back({expert, slot});
  }
  std::ranges::sort(reads, {}, &Placed::expert);
  return reads;
}

std::vector<Placed> RamCache::plan_moves(int most_copies, int most_reads) {
  std::vector<Placed> moves;
  for (int tried = 0; tried < most_copies && !to_copy_back_.empty(); ++tried, to_copy_back_.pop_back()) {
    const ExpertId expert = to_copy_back_.back().expert;
    if (slots_.has(expert) || !in_vram(expert)) continue;
    if (const Slot slot = take_slot(expert, kAnyValue); slot != kNoSlot)
      moves.push_back({expert, slot, vram_.slot_of(expert)});
  }
  for (int tried = 0; tried < most_reads && !to_read_.empty(); ++tried, to_read_.pop_back()) {
    std::ranges::pop_heap(to_read_);
    const ExpertId expert = to_read_.back().expert;
    if (!only_on_disk(expert)) continue;
    if (const Slot slot = take_slot(expert, std::max(0.0F, (heat(expert) - kLeastGain) / 2)); slot != kNoSlot)
      moves.push_back({expert, slot});
  }
  return moves;
}

// A prompt is about to need nearly every expert and VRAM will evict none, so the reserve and the spares give
// way.
std::vector<Placed> RamCache::plan_evacuation(std::vector<Placed> evicted) {
  std::erase_if(evicted, [&](const Placed& placed) { return slots_.has(placed.expert); });
  if (evicted.empty()) return {};
  std::fill(in_reserve_.begin(), in_reserve_.end(), false);
  to_copy_back_.clear();
  list_candidates();
  for (ClassState& state : classes_) state.spares_wanted = 0;

  std::ranges::sort(evicted, std::greater{}, [&](const Placed& placed) { return heat(placed.expert); });
  std::vector<Placed> copies;
  for (const Placed& placed : evicted) {
    if (const Slot slot = take_slot(placed.expert, heat(placed.expert)); slot != kNoSlot)
      copies.push_back({placed.expert, slot, placed.slot});
  }
  return copies;
}

void RamCache::commit(std::span<const Placed> filled) {
  for (const Placed& placed : filled) {
    if (slots_.has(placed.expert)) {  // A step has read it meanwhile.
      cancel({&placed, 1});
    } else {
      set_slot(placed.expert, placed.slot);
    }
  }
}

void RamCache::cancel(std::span<const Placed> planned) {
  for (const Placed& placed : planned) classes_[sizes().class_of(placed.expert)].empty.push_back(placed.slot);
}

// An empty slot that is not a spare, or else that of a victim whose value is less than `below`.
Slot RamCache::take_slot(ExpertId expert, float below) {
  const int size_class = sizes().class_of(expert);
  ClassState& state = classes_[size_class];
  if (std::ssize(state.empty) <= state.spares_wanted) return evict(size_class, below);
  const Slot slot = state.empty.back();
  state.empty.pop_back();
  return slot;
}

// An entry of the heap may lag behind its expert, and is brought up to date when it reaches the top.
Slot RamCache::evict(int size_class, float below) {
  std::vector<Candidate>& victims = classes_[size_class].victims;
  while (!victims.empty() && victims.front().value < below) {
    std::ranges::pop_heap(victims, std::greater{});
    auto& [listed_value, expert] = victims.back();
    if (const float value = value_of_copy(expert); value > listed_value) {
      listed_value = value;
      std::ranges::push_heap(victims, std::greater{});
      continue;
    }
    const Slot slot = slots_[expert];
    set_slot(expert, kNoSlot);
    victims.pop_back();
    return slot;
  }
  return kNoSlot;
}

void RamCache::set_slot(ExpertId expert, Slot slot) {
  slots_.set(expert, slot);
  vram_.set_in_ram(expert, slot != kNoSlot);
}

}  // namespace strata::backend
