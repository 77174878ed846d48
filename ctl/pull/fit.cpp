#include "ctl/pull/fit.h"

#include <algorithm>

#include "ctl/doctor/doctor.h"
#include "engine/base/platform/headroom.h"
#include "engine/base/platform/memory.h"
#include "engine/settings/local.h"

namespace strata::ctl {
namespace {

// CUDA's context, the step buffers and a short conversation.
constexpr uint64_t kOtherVramBytes = kGiB;
// Each miss moves a whole expert, so further bits cost speed unless all are in VRAM. These admit Q4_K_XL and
// Q8_0.
constexpr double kMostBits = 5.5;
constexpr double kMostBitsOnGpu = 9;

uint64_t less(uint64_t bytes, uint64_t taken) { return bytes - std::min(bytes, taken); }

uint64_t local_vram_budget(const settings::Settings& local) {
  if (local.backend.device.kind == decltype(local.backend.device.kind)::cpu) return 0;
  const std::vector<int>& cards = local.backend.device.ordinals;
  uint64_t bytes = 0;
  for (size_t card = 0; card < cards.size(); ++card) {
    const uint64_t free_bytes = gpu_facts(cards[card]).free_bytes / std::ranges::count(cards, cards[card]);
    bytes +=
        std::min(free_bytes, local.backend.vram_budget(card).value_or(less(free_bytes, kVramHeadroomBytes)));
  }
  return bytes;
}

bool is_comfortable(const ModelFacts& model, const Fit& fit, const Budgets& budgets) {
  if (fit.whole_on_gpu) return model.bits_per_weight <= kMostBitsOnGpu;
  return model.bits_per_weight <= kMostBits && fit.disk_bytes == 0 &&
         fit.ram_bytes <= budgets.ram_bytes / 5 * 4;
}

}  // namespace

Budgets find_budgets(const Client& daemon) {
  if (daemon.is_listening()) {
    const json::Document status = daemon.status();
    if (const json::Value backend = status.root()["backend"]; backend["ram_budget_bytes"].integer_or(0) > 0) {
      return {static_cast<uint64_t>(backend["vram_budget_bytes"].integer(0)),
              static_cast<uint64_t>(backend["ram_budget_bytes"].integer(0)), backend["cards"].items().size()};
    }
  }
  const settings::Settings local = settings::local_settings();
  const uint64_t available = available_ram_bytes();
  return {local_vram_budget(local),
          std::min(available, local.ram_budget_bytes.value_or(available - ram_headroom_bytes(available))),
          local.backend.device.ordinals.size()};
}

Fit estimate_fit(const ModelFacts& model, const Budgets& budgets) {
  const bool has_gpu = budgets.vram_bytes > 0;
  const uint64_t vram_room = less(budgets.vram_bytes, budgets.cards * kOtherVramBytes);
  const uint64_t other_ram = kDaemonRamBytes + (has_gpu ? budgets.cards * kGpuWorkingRamBytes : 0) +
                             prompt_cache_share_bytes(budgets.ram_bytes, std::nullopt);
  const uint64_t ram_room = less(budgets.ram_bytes, other_ram);
  const uint64_t fixed_vram = has_gpu ? model.dense_bytes : 0;
  const uint64_t fixed_ram = model.embedding_bytes + model.dense_bytes - fixed_vram;
  if (fixed_vram > vram_room || fixed_ram > ram_room) return {.too_large = true};

  const uint64_t in_vram = std::min(model.expert_bytes, vram_room - fixed_vram);
  const uint64_t in_ram = std::min(model.expert_bytes, ram_room - fixed_ram);
  const uint64_t only_in_ram =
      in_ram - std::min(in_vram / kVramExpertsPerReserved, in_ram / kRamSlotsPerReserved);
  return {.vram_bytes = fixed_vram + in_vram,
          .ram_bytes = fixed_ram + in_ram,
          .disk_bytes = less(model.expert_bytes - in_vram, only_in_ram),
          .whole_on_gpu = has_gpu && in_vram == model.expert_bytes};
}

std::optional<size_t> recommend(std::span<const ModelFacts> models, const Budgets& budgets) {
  std::optional<size_t> best;
  int64_t best_score = 0;
  for (size_t index = 0; index < models.size(); ++index) {
    const ModelFacts& model = models[index];
    const Fit fit = estimate_fit(model, budgets);
    if (!model.problem.empty() || fit.too_large) continue;
    const auto bytes = static_cast<int64_t>(model.dense_bytes + model.expert_bytes);
    const int64_t score = is_comfortable(model, fit, budgets) ? bytes : -bytes;
    if (best && score <= best_score) continue;
    best = index;
    best_score = score;
  }
  return best;
}

}  // namespace strata::ctl
