#include "engine/experts/slabs.h"

#include <algorithm>

#include "engine/base/units.h"
#include "kernels/portable.h"

namespace strata {

ExpertSizes::ExpertSizes(const std::vector<uint64_t>& bytes_by_layer, int experts_per_layer)
    : experts_per_layer(experts_per_layer) {
  for (const uint64_t bytes : bytes_by_layer) {
    auto same = std::ranges::find(classes, bytes, &SizeClass::bytes);
    if (same == classes.end()) same = classes.insert(same, {bytes, {}});
    same->layers.push_back(static_cast<int>(class_of_layer.size()));
    class_of_layer.push_back(static_cast<int>(same - classes.begin()));
  }
  // A slab wastes half a slot on average, and the budget half a slab: 32 slots keep both near one percent.
  // The GPU maps memory in units of 2 MiB.
  const uint64_t largest = std::ranges::max(bytes_by_layer);
  slab_bytes = round_up(std::max(largest, std::min(32 * largest, 64 * kMiB)), 2 * kMiB);
}

int ExpertSizes::experts_in(int size_class) const {
  return experts_per_layer * static_cast<int>(classes[size_class].layers.size());
}

std::vector<Slab> plan_slabs(const ExpertSizes& sizes, int most_slabs, std::optional<int> most_slots) {
  const int layers = static_cast<int>(sizes.class_of_layer.size());
  const int slots = std::min(most_slots.value_or(sizes.experts()), sizes.experts());
  std::vector<int> wanted(sizes.classes.size());
  for (int layer = 0; layer < layers; ++layer) {
    wanted[sizes.class_of_layer[layer]] += slots / layers + (layer < slots % layers ? 1 : 0);
  }

  std::vector<int> given(sizes.classes.size());
  const auto share = [&](int size_class) {
    return static_cast<double>(given[size_class]) / sizes.experts_in(size_class);
  };
  std::vector<Slab> slabs;
  while (std::ssize(slabs) < most_slabs) {
    std::optional<int> neediest;
    for (int size_class = 0; size_class < std::ssize(given); ++size_class) {
      if (given[size_class] < wanted[size_class] && (!neediest || share(size_class) < share(*neediest)))
        neediest = size_class;
    }
    if (!neediest) break;
    slabs.push_back(
        {*neediest, std::min(sizes.slots_per_slab(*neediest), wanted[*neediest] - given[*neediest])});
    given[*neediest] += slabs.back().slots;
  }
  return slabs;
}

}  // namespace strata
