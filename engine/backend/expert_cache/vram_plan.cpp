#include "engine/backend/expert_cache/vram_plan.h"

#include <algorithm>
#include <bit>

#include "engine/backend/context_search.h"
#include "engine/backend/limits.h"
#include "engine/base/error.h"
#include "engine/base/platform/headroom.h"
#include "engine/base/units.h"
#include "kernels/portable.h"

namespace strata::backend {
namespace {

// Graphs, and the page tables of pinned RAM.
constexpr uint64_t kDriverReserveBytes = 160 * kMiB;

constexpr int kLeastAutomaticChunk = 256;
constexpr int kMostAutomaticChunk = 8192;
constexpr int kMostChunk = 32768;  // Rows are a grid's second dimension.

class Planner {
 public:
  Planner(const VramNeeds& needs, uint64_t budget_bytes) : needs_(needs), budget_bytes_(budget_bytes) {}

  [[nodiscard]] std::vector<MemoryUse> fixed(int context) const {
    return {{"CUDA context", needs_.context_bytes + kDriverReserveBytes},
            {"dense weights", needs_.dense_bytes},
            {"step buffers", needs_.step_bytes(context)}};
  }

  [[nodiscard]] uint64_t fixed_bytes(int context) const {
    uint64_t bytes = 0;
    for (const MemoryUse& use : fixed(context)) bytes += use.bytes;
    return bytes;
  }

  [[nodiscard]] uint64_t scratch_bytes(int context, int chunk) const {
    return round_up(needs_.scratch_bytes(context, std::min(chunk, context)), needs_.slab_bytes);
  }

  [[nodiscard]] uint64_t least_bytes(int context, int chunk) const {
    return fixed_bytes(context) + needs_.state_bytes(context) + scratch_bytes(context, chunk);
  }

  [[nodiscard]] bool fits(int context, int chunk) const {
    return least_bytes(context, chunk) <= budget_bytes_;
  }

  [[nodiscard]] int longest_context(int limit, int chunk) const {
    return backend::longest_context(limit, [&](int context) { return fits(context, chunk); });
  }

  [[noreturn]] void refuse(int context, int chunk) const {
    std::string parts;
    for (const MemoryUse& use : fixed(context))
      parts += fmt::format("{} {}, ", use.name, format_bytes(use.bytes));
    parts += fmt::format("{} {}, ", kStateMemoryName, format_bytes(needs_.state_bytes(context)));
    const int longest = longest_context(context, chunk);
    throw Error(
        "the model needs {} of VRAM at a context of {} ({}prefill scratch {}), but {} is available; {}",
        format_bytes(least_bytes(context, chunk)), context, parts,
        format_bytes(scratch_bytes(context, chunk)), format_bytes(budget_bytes_),
        longest > 0
            ? fmt::format("the longest context that fits is {}", longest)
            : "raise vram-budget, lower prefill-chunk, try a smaller quantization or set device to cpu");
  }

 private:
  const VramNeeds& needs_;
  uint64_t budget_bytes_;
};

uint64_t budget_within_card(const VramNeeds& needs, std::optional<uint64_t> asked) {
  const uint64_t on_card = needs.context_bytes + needs.free_bytes;
  return std::min(on_card, asked.value_or(on_card - std::min(on_card, kVramHeadroomBytes)));
}

}  // namespace

uint64_t room_for_layers(const VramNeeds& needs, std::optional<uint64_t> asked_budget, int context) {
  const uint64_t budget = budget_within_card(needs, asked_budget);
  const Planner planner(needs, budget);
  return budget - std::min(budget, planner.fixed_bytes(context) - needs.dense_bytes +
                                       planner.scratch_bytes(context, kLeastAutomaticChunk));
}

VramPlan plan_vram(const VramNeeds& needs, const BackendOptions& options, size_t card) {
  const std::optional<uint64_t> asked = options.vram_budget(card);
  VramPlan plan{.budget_bytes = budget_within_card(needs, asked)};
  if (asked > plan.budget_bytes) {
    plan.notes.push_back(fmt::format("the VRAM budget is {}, not {}, since the card has no more free",
                                     format_bytes(plan.budget_bytes), format_bytes(*asked)));
  }
  const Planner planner(needs, plan.budget_bytes);

  const int wanted = wanted_context(options.context, needs.trained_context, plan.notes);
  plan.context = wanted;
  const int chunk = std::min(options.prefill_chunk.value_or(kLeastAutomaticChunk), kLeastAutomaticChunk);
  if (!planner.fits(wanted, chunk)) {
    if (options.context) planner.refuse(wanted, chunk);
    plan.context = planner.longest_context(wanted, chunk);
    if (plan.context < kLeastAutomaticContext)
      planner.refuse(std::min(wanted, kLeastAutomaticContext), chunk);
    plan.notes.push_back(fmt::format("the context is {} tokens, not {}, since no more fit in {} of VRAM",
                                     plan.context, wanted, format_bytes(plan.budget_bytes)));
  }
  plan.fixed = planner.fixed(plan.context);
  plan.pool_bytes = plan.budget_bytes - planner.fixed_bytes(plan.context);
  plan.most_slabs = static_cast<int>(plan.pool_bytes / needs.slab_bytes);
  plan.chunk = plan_chunk(needs, plan, options.prefill_chunk);
  return plan;
}

std::vector<VramPlan> plan_cards(std::span<const VramNeeds> needs, const BackendOptions& options) {
  std::vector<VramPlan> plans;
  try {
    for (const VramNeeds& card : needs) plans.push_back(plan_vram(card, options, plans.size()));
  } catch (const Error& error) {
    if (needs.size() == 1) throw;
    throw Error("on cuda:{}, {}", options.device.ordinals[plans.size()], error.what());
  }
  BackendOptions common = options;
  common.context = std::ranges::min(plans, {}, &VramPlan::context).context;
  for (size_t card = 0; card < plans.size(); ++card) {
    if (plans[card].context > common.context) plans[card] = plan_vram(needs[card], common, card);
  }
  return plans;
}

ChunkPlan plan_chunk(const VramNeeds& needs, const VramPlan& plan, std::optional<int> asked) {
  const auto slabs = [&](int tokens) {
    return static_cast<int>(ceil_div(needs.scratch_bytes(plan.context, tokens), needs.slab_bytes));
  };
  const int wanted = std::min(asked.value_or(kMostAutomaticChunk), plan.context);
  int tokens = std::min(wanted, kMostChunk);
  const auto fits = [&](int rows) {
    return slabs(rows) * needs.slab_bytes + needs.state_bytes(plan.context) <= plan.pool_bytes;
  };
  const auto leaves_half = [&](int rows) { return fits(rows) && slabs(rows) <= plan.most_slabs / 2; };
  while (tokens > 1 && !(asked || tokens <= kLeastAutomaticChunk ? fits(tokens) : leaves_half(tokens)))
    tokens = static_cast<int>(std::bit_floor(tokens - 1U));
  const int pair = std::min({2 * tokens, plan.context, kMostChunk});
  const int pass_tokens = plan.experts_on_disk && leaves_half(pair) ? pair : tokens;
  const bool cut = asked && tokens < wanted;
  return {tokens, pass_tokens, slabs(pass_tokens),
          cut ? fmt::format("prefill-chunk is {}, not {}, since no more fit in VRAM", tokens, *asked) : ""};
}

}  // namespace strata::backend
