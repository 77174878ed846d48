#include "engine/backend/expert_cache/chunk_prefetch.h"

#include <algorithm>
#include <cmath>

namespace strata::backend {

std::vector<ExpertId> ChunkPrefetch::choose(int layer, int most, const std::function<bool(Slot)>& is_pinned) {
  const int per_layer = vram_.sizes().experts_per_layer;
  std::vector<std::pair<float, ExpertId>> absent;
  for (ExpertId expert = layer * per_layer; expert < (layer + 1) * per_layer; ++expert) {
    if (vram_.slot_of(expert) == kNoSlot && ram_.slot_of(expert) != kNoSlot &&
        is_pinned(ram_.slot_of(expert)))
      absent.emplace_back(-ram_.heat(expert), expert);
  }
  count_ = std::clamp<double>(count_, 1, most);
  std::vector<ExpertId> hottest(std::min<size_t>(std::lround(count_), absent.size()));
  std::ranges::partial_sort(absent, absent.begin() + std::ssize(hottest));
  for (size_t i = 0; i < hottest.size(); ++i) hottest[i] = absent[i].second;
  return hottest;
}

// One more expert gains its time if the link was idle and the expert is used, and loses it if neither holds.
// So the count settles where those two balance, whatever the speeds of the link and the GPU.
void ChunkPrefetch::observe(bool arrived, double used_share) {
  constexpr double kStep = 0.3;
  count_ *= std::exp(kStep * (arrived ? used_share : used_share - 1));
}

}  // namespace strata::backend
