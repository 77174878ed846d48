// Chooses what the link fetches for a short chunk's next layer while the GPU runs that layer's mixer. The
// router has not chosen by then, but a few hundred rows use most of a layer's hotter experts. On an H200,
// Flash takes 7% less time for a turn of 200 tokens, and about the same for one of 24.
#pragma once

#include <functional>

#include "engine/backend/expert_cache/ram_cache.h"

namespace strata::backend {

class ChunkPrefetch {
 public:
  // Both must outlive it.
  ChunkPrefetch(const ExpertCache& vram, const RamCache& ram) : vram_(vram), ram_(ram) {}

  // Up to `most` of the layer's hottest experts that VRAM lacks, from those whose slot in RAM is pinned.
  std::vector<ExpertId> choose(int layer, int most, const std::function<bool(Slot)>& is_pinned);

  // Whether they had all arrived when the router had chosen, and the share of them that it chose.
  void observe(bool arrived, double used_share);

 private:
  const ExpertCache& vram_;
  const RamCache& ram_;
  double count_ = 8;
};

}  // namespace strata::backend
