#include "engine/backend/expert_cache/ram_slabs.h"

#include <algorithm>
#include <ranges>

#include "engine/base/platform/memory.h"
#include "kernels/portable.h"

namespace strata::backend {
namespace {

constexpr int kLeastSlots = 2;

// The share is `slots` out of all the model's experts.
std::vector<RamSlab> slabs_for(const ExpertSizes& sizes, int slots) {
  std::vector<RamSlab> slabs(sizes.class_of_layer.size());
  for (int size_class = 0; size_class < std::ssize(sizes.classes); ++size_class) {
    const auto& [bytes, layers] = sizes.classes[size_class];
    const int experts = sizes.experts_in(size_class);
    const int64_t share =
        std::max<int64_t>(std::min(kLeastSlots, experts), int64_t{experts} * slots / sizes.experts());
    for (int64_t i = 0; i < std::ssize(layers); ++i) {
      RamSlab& slab = slabs[layers[i]];
      slab.slots = static_cast<int>((share + i) / std::ssize(layers));
      slab.bytes = round_up(slab.slots * bytes, kSmallPageBytes);
    }
  }
  for (size_t layer = 1; layer < slabs.size(); ++layer) slabs[layer].start = slabs[layer - 1].end();
  return slabs;
}

}  // namespace

std::vector<RamSlab> plan_ram_slabs(const ExpertSizes& sizes, uint64_t most_bytes) {
  const auto counts = std::views::iota(1, sizes.experts() + 1);
  const auto too_many = std::ranges::partition_point(
      counts, [&](int slots) { return slabs_for(sizes, slots).back().end() <= most_bytes; });
  return slabs_for(sizes, static_cast<int>(too_many - counts.begin()));
}

}  // namespace strata::backend
