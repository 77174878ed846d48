#include "engine/backend/expert_cache/residency.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <ranges>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/units.h"
#include "kernels/portable.h"

namespace strata::backend {
namespace {

// In uses for the mean expert. With fewer, the differences between layers are mostly chance. At the
// most the profile is halved, so that it follows a change of habits within some 100,000 tokens.
constexpr double kLeastProfileUses = 16;
constexpr double kMostProfileUses = 2048;
// RAM's counts run longer than VRAM's, so the profile counts there for some 3,000 tokens.
constexpr float kProfileWeightInRam = 32;

}  // namespace

Residency::Residency(ExpertSizes sizes, SlabLimits limits, std::span<const RamSlab> ram, CacheMemory& memory,
                     const CpuSet& housekeeping, std::span<const float> profile)
    : cache_(std::move(sizes)),
      ram_(cache_, ram),
      limits_(limits),
      memory_(memory),
      swapper_(memory, housekeeping),
      mover_(ram_, memory, housekeeping),
      totals_(cache_.sizes().class_of_layer.size()),
      profile_(cache_.sizes().experts()) {
  const auto is_count = [](float uses) { return std::isfinite(uses) && uses >= 0; };
  // The profile may be from a run with a draft layer, or without.
  const auto surplus = std::ssize(profile) - std::ssize(profile_);
  if (profile.empty() || (surplus != 0 && std::abs(surplus) != cache_.sizes().experts_per_layer) ||
      !std::ranges::all_of(profile, is_count))
    return;
  const double mean =
      std::accumulate(profile.begin(), profile.end(), 0.0) / static_cast<double>(profile.size());
  profile_.assign(profile.begin(), profile.end());
  profile_.resize(cache_.sizes().experts(), static_cast<float>(mean));
  profile_uses_ = std::accumulate(profile_.begin(), profile_.end(), 0.0);
  // Two uses for the mean expert are what a hundred steps give, so the conversation soon outweighs them.
  const auto scale =
      static_cast<float>(2.0 * static_cast<double>(profile_.size()) / std::max(profile_uses_, 1.0));
  std::vector<float> counts = profile_;
  for (float& count : counts) count *= scale;
  for (ExpertId expert = 0; expert < std::ssize(counts); ++expert)
    ram_.count_uses(expert, std::min(profile_[expert], kProfileWeightInRam * counts[expert]));
  cache_.set_use_counts(std::move(counts));
}

void Residency::place(const Placement& placement) {
  const bool resizes = !placement_ || placement_->expert_cache != placement.expert_cache ||
                       placement_->expert_cache_per_layer != placement.expert_cache_per_layer;
  placement_ = placement;
  cache_.set_equal_quotas(placement.expert_cache_per_layer);
  if (resizes) resize_and_fill();
  const int slots =
      std::transform_reduce(slabs_.begin(), slabs_.end(), 0, std::plus{}, std::mem_fn(&Slab::slots));
  overlap_.reconsider(placement.adapt_overlap,
                      {slots, cache_.sizes().experts(), placement.adapt_every, placement.adapt_swaps});
}

void Residency::set_scratch_slabs(int slabs) {
  if (slabs == limits_.scratch) return;
  if (slabs > mapped_ && memory_.resize(slabs) < slabs) {
    throw Error("the GPU has no room for {} of prefill scratch",
                format_bytes(slabs * cache_.sizes().slab_bytes));
  }
  limits_.scratch = slabs;
  resize_and_fill();
}

// The last slabs go, without a new plan, since this may come in the middle of a prompt or a reply.
void Residency::set_most_slabs(int slabs) {
  const int before = std::exchange(limits_.most, slabs);
  if (!placement_) return;
  resize_due_ |= slabs > before || (slabs < mapped_ && !slabs_.empty() && slabs_.front() == Slab{});
  if (slabs >= mapped_) return;
  finish_copies();
  slabs_.resize(std::min<size_t>(slabs, slabs_.size()));
  reshape();
  mapped_ = memory_.resize(slabs);
}

void Residency::finish_copies() {
  cache_.commit(swapper_.finish());
  mover_.finish();
}

// Experts reach VRAM by way of RAM, which may be the smaller of the two.
void Residency::resize_and_fill() {
  resize();
  do {
    copy_now(cache_.plan_fill());
  } while (mover_.refill());
}

// Leaves the new slots empty.
void Residency::resize() {
  finish_copies();
  const ExpertSizes& sizes = cache_.sizes();
  const CacheLimit& limit = placement_->expert_cache;
  const bool by_use =
      !placement_->expert_cache_per_layer && profile_uses_ >= kLeastProfileUses * sizes.experts();
  const auto plan = [&](uint64_t most) {
    return plan_slabs(sizes, static_cast<int>(most), limit.slots,
                      by_use ? profile_ : std::span<const float>{});
  };

  const uint64_t asked_slabs = limit.bytes.value_or(UINT64_MAX) / sizes.slab_bytes;
  std::vector<Slab> slabs = plan(std::min<uint64_t>(asked_slabs, INT32_MAX));
  std::string shortfall;
  if (std::ssize(slabs) > limits_.most) {
    slabs = plan(limits_.most);
    if (limit != CacheLimit{})
      shortfall = "the expert cache is smaller than was asked, since the VRAM budget leaves no more";
  }
  // Where the budget holds every expert and more, a prompt need not evict any.
  const int count = static_cast<int>(slabs.size());
  int empty = limit == CacheLimit{} ? std::min(limits_.scratch, limits_.most - count) : 0;

  const int wanted = std::max(limits_.scratch, empty + count);
  if (wanted > mapped_) mapped_ = memory_.resize(wanted);
  if (mapped_ < wanted) {
    shortfall = fmt::format("the GPU has no room to grow the expert cache from {} to {}",
                            format_bytes(mapped_bytes()), format_bytes(wanted * sizes.slab_bytes));
    if (mapped_ < limits_.scratch)
      throw Error("{}; close other programs that use it, or lower vram-budget", shortfall);
    slabs = plan(mapped_);
    empty = 0;
  }
  if (!shortfall.empty() && shortfall != shortfall_) log::warning("{}", shortfall);
  shortfall_ = shortfall;

  slabs_ = keep_in_place(std::move(slabs), std::span(slabs_).subspan(std::min<size_t>(empty, slabs_.size())));
  slabs_.insert(slabs_.begin(), empty, Slab{});
  uses_when_shared_ = profile_uses_;
  resize_due_ = false;
  lent_ = 0;
  reshape();
  if (wanted < mapped_) mapped_ = memory_.resize(wanted);
}

// Gives the cache the slabs that are not lent. The experts that it loses go to RAM while their memory is
// still theirs.
void Residency::reshape() {
  std::vector<Slab> kept = slabs_;
  std::fill_n(kept.begin(), std::min<size_t>(lent_, kept.size()), Slab{});
  mover_.evacuate(cache_.reshape(kept));
}

void Residency::lend(uint64_t bytes) {
  // Prefill reads the books and keeps the link busy, so swaps would only be in its way.
  finish_copies();
  const auto slabs = static_cast<int>(ceil_div(bytes, cache_.sizes().slab_bytes));
  if (slabs <= lent_) return;
  lent_ = slabs;
  reshape();
}

// Copies are due anyway, so this is the time to share the slabs anew, if much more is known by now.
void Residency::take_back() {
  if (lent_ == 0 && !resize_due_) return;
  const double enough = std::max(2 * uses_when_shared_, kLeastProfileUses * cache_.sizes().experts());
  if (resize_due_ || (placement_->adapt_every > 0 && profile_uses_ >= enough)) {
    resize();
  } else {
    finish_copies();  // Steps may have run while the slabs were lent.
    lent_ = 0;
    reshape();
  }
  bring_in(cache_.plan_fill());
}

void Residency::begin_step() {
  cache_.commit(swapper_.poll());
  mover_.begin_step();
  if (swap_bytes_ && (placement_->adapt_every == 0 || swapper_.busy())) swap_bytes_ = 0;
  if (placement_->adapt_every == 0 || ++steps_since_swaps_ < placement_->adapt_every || swapper_.busy())
    return;
  steps_since_swaps_ = 0;

  std::vector<Placed> experts = cache_.plan_swaps(take_swap_allowance());
  for (const Placed& placed : experts) ++totals_[cache_.sizes().layer_of(placed.expert)].swaps;
  std::ranges::sort(experts, {}, &Placed::expert);  // So they stay ahead of the step's layers.
  bring_in(std::move(experts));
}

// What is too little for one more expert is kept, so that even a slow link gets some swaps.
int Residency::take_swap_allowance() {
  if (!swap_bytes_) return placement_->adapt_swaps;
  const auto bytes =
      static_cast<double>(std::ranges::max(cache_.sizes().classes, {}, &SizeClass::bytes).bytes);
  const double count = std::floor(*swap_bytes_ / bytes);
  swap_bytes_ = count < placement_->adapt_swaps ? *swap_bytes_ - count * bytes : 0;
  return static_cast<int>(std::min<double>(count, placement_->adapt_swaps));
}

std::span<const Slot> Residency::spares(int size_class) {
  return placement_->adapt_every > 0 ? cache_.offer_spares(size_class) : std::span<const Slot>{};
}

void Residency::record_disk_read(Placed read) {
  if (read.slot != kNoSlot) ram_.admit_landed(read);
  ++totals_[cache_.sizes().layer_of(read.expert)].counts.disk_reads;
}

void Residency::record(ExpertId expert, ExpertSource source, Slot landed_in) {
  if (landed_in != kNoSlot) cache_.admit_landed({expert, landed_in});
  if (source == ExpertSource::fetched) cache_.count_fetch(expert);
  cache_.count_use(expert);
  add_to_profile(expert);
  ram_.count_uses(expert, 1);
  ExpertCounts& counts = totals_[cache_.sizes().layer_of(expert)].counts;
  ++(source == ExpertSource::resident  ? counts.hits
     : source == ExpertSource::fetched ? counts.pcie_misses
                                       : counts.cpu_misses);
}

void Residency::while_stepping() {
  age();
  cache_.rank();
  mover_.while_stepping();
}

void Residency::record_last_rows(std::span<const std::vector<ExpertId>> rows) {
  const int every = placement_->adapt_every;
  cache_.replay(rows, every > 0 ? static_cast<float>(std::pow(placement_->adapt_decay, 1.0 / every)) : 1);
  for (const ExpertId expert : std::views::join(rows)) add_to_profile(expert);
}

std::vector<LayerResidency> Residency::layers() const {
  const ExpertSizes& sizes = cache_.sizes();
  std::vector<LayerResidency> layers;
  for (ExpertId expert = 0; expert < sizes.experts(); ++expert) {
    if (expert % sizes.experts_per_layer == 0) {
      const LayerTotals& totals = totals_[layers.size()];
      layers.push_back(
          {.expert_bytes = sizes.bytes_of(expert), .counts = totals.counts, .swaps = totals.swaps});
    }
    layers.back().resident.push_back(cache_.slot_of(expert) != kNoSlot);
    layers.back().on_disk.push_back(ram_.only_on_disk(expert));
    layers.back().recent_uses.push_back(cache_.use_count(expert));
  }
  return layers;
}

void Residency::describe(BackendStatus& status) const {
  const ExpertSizes& sizes = cache_.sizes();
  status.experts = sizes.experts();
  status.resident_experts = cache_.resident_count();
  for (ExpertId expert = 0; expert < sizes.experts() && !ram_.holds_all(); ++expert)
    status.disk_experts += ram_.only_on_disk(expert) ? 1 : 0;
  status.vram.push_back({"expert cache", mapped_bytes()});
  status.short_prompt_counts = short_chunks_;
  status.overlap = overlap_.decision();
  if (!shortfall_.empty()) status.notes.push_back(shortfall_);
  for (int layer = 0; layer < std::ssize(totals_); ++layer) {
    status.expert_counts += totals_[layer].counts;
    status.swaps.experts += totals_[layer].swaps;
    status.swaps.bytes += totals_[layer].swaps * sizes.bytes_of(layer * sizes.experts_per_layer);
  }
}

std::vector<Placed> Residency::from_ram(std::vector<Placed> experts) const {
  for (Placed& placed : experts) placed.from = ram_.slot_of(placed.expert);
  return experts;
}

void Residency::bring_in(std::vector<Placed> experts) {
  if (overlap_.overlaps()) {
    swapper_.start(from_ram(std::move(experts)));
  } else {
    copy_now(std::move(experts));
  }
}

void Residency::copy_now(std::vector<Placed> experts) {
  if (experts.empty()) return;
  experts = from_ram(std::move(experts));
  memory_.copy(experts);
  cache_.commit(experts);
}

void Residency::add_to_profile(ExpertId expert) {
  ++profile_[expert];
  if (++profile_uses_ < kMostProfileUses * cache_.sizes().experts()) return;
  for (float& uses : profile_) uses /= 2;
  profile_uses_ /= 2;
  uses_when_shared_ /= 2;
}

void Residency::age() {
  const bool due = placement_->adapt_every > 0 && ++steps_since_decay_ >= placement_->adapt_every;
  if (due) steps_since_decay_ = 0;
  cache_.age(due ? static_cast<float>(placement_->adapt_decay) : 1);
}

}  // namespace strata::backend
