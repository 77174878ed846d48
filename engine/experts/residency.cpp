#include "engine/experts/residency.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/units.h"
#include "kernels/portable.h"

namespace strata {

Residency::Residency(ExpertSizes sizes, SlabLimits limits, CacheMemory& memory, const CpuSet& housekeeping)
    : cache_(std::move(sizes)), limits_(limits), memory_(memory), swapper_(memory, housekeeping) {}

void Residency::place(const Placement& placement) {
  placement_ = placement;
  cache_.set_equal_quotas(placement.expert_cache_per_layer);

  const ExpertSizes& sizes = cache_.sizes();
  const uint64_t asked_slabs = placement.expert_cache.bytes.value_or(UINT64_MAX) / sizes.slab_bytes;
  const auto most = static_cast<int>(std::min<uint64_t>(limits_.most, asked_slabs));
  std::vector<Slab> slabs = plan_slabs(sizes, most, placement.expert_cache.slots);
  const int wanted = std::max(limits_.scratch, static_cast<int>(slabs.size()));
  if (slabs == slabs_ && wanted == mapped_) return;

  cache_.commit(swapper_.finish());
  mapped_ = memory_.resize(wanted);
  if (mapped_ < wanted) {
    const std::string shortfall =
        fmt::format("the GPU has no room to grow the expert cache from {} to {}",
                    format_bytes(mapped_bytes()), format_bytes(wanted * sizes.slab_bytes));
    if (mapped_ < limits_.scratch)
      throw Error("{}; close other programs that use it, or lower vram-budget", shortfall);
    log::warning("{}", shortfall);
    slabs = plan_slabs(sizes, mapped_, placement.expert_cache.slots);
  }
  slabs_ = std::move(slabs);
  reshape();
}

void Residency::lend(uint64_t bytes) {
  // Prefill reads the books and keeps the link busy, so swaps would only be in its way.
  cache_.commit(swapper_.finish());
  const auto slabs = static_cast<int>(ceil_div(bytes, cache_.sizes().slab_bytes));
  if (slabs <= lent_) return;
  lent_ = slabs;
  std::vector<Slab> kept = slabs_;
  std::fill_n(kept.begin(), std::min<size_t>(lent_, kept.size()), Slab{});
  cache_.reshape(kept);
}

void Residency::begin_step(bool overlap) {
  if (lent_ > 0) reshape();
  cache_.commit(swapper_.poll());
  if (placement_.adapt_every == 0 || ++steps_since_swaps_ < placement_.adapt_every || swapper_.busy()) return;
  steps_since_swaps_ = 0;

  std::vector<Placed> experts = cache_.plan_swaps(placement_.adapt_swaps);
  swaps_.experts += experts.size();
  for (const Placed& placed : experts)
    swaps_.bytes += cache_.sizes().classes[cache_.sizes().class_of(placed.expert)].bytes;
  if (overlap) {
    swapper_.start(std::move(experts));
  } else {
    copy_now(experts);
  }
}

std::span<const Slot> Residency::spares(int size_class) {
  return placement_.adapt_every > 0 ? cache_.offer_spares(size_class) : std::span<const Slot>{};
}

void Residency::age() {
  if (placement_.adapt_every == 0 || ++steps_since_decay_ < placement_.adapt_every) return;
  steps_since_decay_ = 0;
  cache_.decay(placement_.adapt_decay);
}

void Residency::reshape() {
  lent_ = 0;
  cache_.reshape(slabs_);
  copy_now(cache_.plan_fill());
}

void Residency::copy_now(const std::vector<Placed>& experts) {
  if (experts.empty()) return;
  memory_.copy(experts);
  cache_.commit(experts);
}

}  // namespace strata
