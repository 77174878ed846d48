#include "engine/backend/status.h"

#include <algorithm>

namespace strata::backend {
namespace {

void add_uses(std::vector<MemoryUse>& sums, std::span<const MemoryUse> uses) {
  for (const MemoryUse& use : uses) {
    auto sum = std::ranges::find(sums, use.name, &MemoryUse::name);
    if (sum == sums.end()) sum = sums.insert(sum, {use.name});
    sum->bytes += use.bytes;
  }
}

std::string about(const BackendStatus& card, const std::string& text) { return card.device() + ": " + text; }

// It is on if it is for any card.
Decision decision_of(std::span<const BackendStatus> cards, Decision BackendStatus::*field) {
  if ((cards.front().*field).by_setting) return cards.front().*field;
  Decision all{.reason = ""};
  for (const BackendStatus& card : cards) {
    all.on |= (card.*field).on;
    all.reason += (all.reason.empty() ? "" : "; ") + about(card, (card.*field).reason);
  }
  return all;
}

}  // namespace

BackendStatus status_of_cards(std::span<const BackendStatus> cards) {
  if (cards.size() == 1) return cards.front();
  BackendStatus all{.overlap = decision_of(cards, &BackendStatus::overlap),
                    .fused_prefill = decision_of(cards, &BackendStatus::fused_prefill),
                    .prefetch_one = decision_of(cards, &BackendStatus::prefetch_one)};
  for (const BackendStatus& card : cards) {
    all.device_name += (all.has_gpu() ? " + " : "") + card.device_name;
    all.cards.push_back(card.cards.front());
    for (const std::string& note : card.notes) all.notes.push_back(about(card, note));
    add_uses(all.ram, card.ram);
    add_uses(all.vram, card.vram);
    all.vram_budget_bytes += card.vram_budget_bytes;
    all.experts += card.experts;
    all.resident_experts += card.resident_experts;
    all.disk_experts += card.disk_experts;
    all.disk_bytes += card.disk_bytes;
    all.pcie_frac += card.pcie_frac / static_cast<double>(cards.size());
    all.expert_counts += card.expert_counts;
    all.short_prompt_counts += card.short_prompt_counts;
    all.swaps = {all.swaps.experts + card.swaps.experts, all.swaps.bytes + card.swaps.bytes};
  }
  return all;
}

}  // namespace strata::backend
