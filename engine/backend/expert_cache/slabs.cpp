#include "engine/backend/expert_cache/slabs.h"

#include <algorithm>
#include <numeric>
#include <tuple>

#include "engine/base/units.h"
#include "kernels/portable.h"

namespace strata::backend {
namespace {

// A slab wastes half a slot on average, and the budget half a slab: 32 slots keep both near one percent. A
// dense model's slices are too large for that, so of the nearby sizes this takes the one that they fill best.
uint64_t choose_slab_bytes(std::span<const uint64_t> bytes_by_layer) {
  constexpr uint64_t kMappingBytes = 2 * kMiB;
  const uint64_t largest = std::ranges::max(bytes_by_layer);
  const auto bytes_for_one_expert_a_layer = [&](uint64_t slab) {
    double bytes = 0;
    for (const uint64_t expert : bytes_by_layer) {
      const uint64_t slots = slab / expert;
      bytes += static_cast<double>(slab) / static_cast<double>(slots);
    }
    return bytes;
  };
  const uint64_t most = round_up(std::max(largest, std::min(32 * largest, 64 * kMiB)), kMappingBytes);
  std::vector<uint64_t> sizes;
  for (uint64_t slab = most; slab >= std::max(largest, most / 4 * 3); slab -= kMappingBytes)
    sizes.push_back(slab);
  return std::ranges::min(sizes, {}, bytes_for_one_expert_a_layer);
}

}  // namespace

ExpertSizes::ExpertSizes(const std::vector<uint64_t>& bytes_by_layer, int experts_per_layer)
    : experts_per_layer(experts_per_layer) {
  for (const uint64_t bytes : bytes_by_layer) {
    auto same = std::ranges::find(classes, bytes, &SizeClass::bytes);
    if (same == classes.end()) same = classes.insert(same, {bytes, {}});
    same->layers.push_back(static_cast<int>(class_of_layer.size()));
    class_of_layer.push_back(static_cast<int>(same - classes.begin()));
  }
  slab_bytes = choose_slab_bytes(bytes_by_layer);
}

int ExpertSizes::experts_in(int size_class) const {
  return experts_per_layer * static_cast<int>(classes[size_class].layers.size());
}

std::vector<Slab> plan_slabs(const ExpertSizes& sizes, int most_slabs, std::optional<int> most_slots,
                             std::span<const float> uses) {
  // Experts get slots in this order. Among equals the layers take turns.
  std::vector<ExpertId> order(sizes.experts());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](ExpertId expert) {
    return std::tuple(uses.empty() ? 0.0F : -uses[expert], expert % sizes.experts_per_layer, expert);
  });
  order.resize(std::min(most_slots.value_or(sizes.experts()), sizes.experts()));

  std::vector<Slab> slabs;
  std::vector<std::optional<size_t>> filling(sizes.classes.size());
  for (const ExpertId expert : order) {
    const int size_class = sizes.class_of(expert);
    std::optional<size_t>& slab = filling[size_class];
    if (!slab || slabs[*slab].slots == sizes.slots_per_slab(size_class)) {
      if (std::ssize(slabs) == most_slabs) continue;
      slab = slabs.size();
      slabs.push_back({size_class, 0});
    }
    ++slabs[*slab].slots;
  }
  return slabs;
}

std::vector<Slab> keep_in_place(std::vector<Slab> slabs, std::span<const Slab> before) {
  std::vector<Slab> placed(slabs.size());
  for (size_t i = 0; i < std::min(placed.size(), before.size()); ++i) {
    if (const auto same = std::ranges::find(slabs, before[i]); same != slabs.end()) {
      placed[i] = *same;
      slabs.erase(same);
    }
  }
  auto rest = slabs.begin();
  for (Slab& slab : placed) {
    if (slab.slots == 0) slab = *rest++;
  }
  return placed;
}

}  // namespace strata::backend
