#include "engine/backend/cpu/ram_plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/backend/context_search.h"
#include "engine/backend/cpu/pass.h"
#include "engine/backend/cpu/tower_pass.h"
#include "engine/backend/limits.h"
#include "engine/base/error.h"
#include "engine/base/units.h"

namespace strata::cpu {
namespace {

// Enough rows that arithmetic and not memory sets the pace, and few enough that a cancelled prompt stops
// soon.
constexpr int kDefaultChunkTokens = 256;

RamPlan plan_for(const model::Model& model, const backend::BackendOptions& options, int threads, int context,
                 ExpertStore::Home home) {
  SequenceArenas arenas;
  const Sequence measured(model.shape(), context, options.kv, arenas);
  RamPlan plan{.limits = {.context = context, .threads = threads},
               .sequences = options.sequences,
               .kv = options.kv,
               .expert_home = home,
               .state_bytes = arenas.state.used_bytes() * options.sequences,
               .journal_bytes = arenas.journal.used_bytes() * options.sequences,
               .window_bytes = arenas.windows.used_bytes() * options.sequences,
               .context_bytes = arenas.cache.used_bytes(),
               .cache_tokens = context,
               .weights = {{"dense weights", model.dense_bytes()}, {"embedding", model.embedding_bytes()}}};
  if (home == ExpertStore::Home::ram) plan.weights.push_back({"experts", model.expert_bytes()});
  if (const auto& tower = options.tower)
    plan.weights.push_back({"vision tower", tower->bytes() + tower_scratch_bytes(tower->shape(), threads)});
  fit_scratch(plan, model, chunk_tokens_for(options.prefill_chunk, context));
  return plan;
}

RamPlan fit_context(const model::Model& model, const backend::BackendOptions& options, int threads,
                    uint64_t available_bytes, ExpertStore::Home home) {
  std::vector<std::string> notes;
  const int wanted = backend::wanted_context(options.context, model.shape().trained_context, notes);
  RamPlan plan = plan_for(model, options, threads, wanted, home);
  plan.notes = std::move(notes);
  while (!options.context && plan.total_bytes() > available_bytes &&
         plan.limits.context > backend::kLeastAutomaticContext) {
    plan = plan_for(model, options, threads,
                    round_up(plan.limits.context / 2, backend::kLeastAutomaticContext), home);
  }
  if (plan.limits.context < wanted) {
    plan.notes.push_back(fmt::format("the context is {} tokens, not {}, since only {} of RAM is available",
                                     plan.limits.context, wanted, format_bytes(available_bytes)));
  }
  return plan;
}

// Returns if not even a short context fits, since the context is then not the cause.
void refuse_context(const model::Model& model, const backend::BackendOptions& options, const RamPlan& plan,
                    uint64_t available_bytes) {
  const int longest = backend::longest_context(plan.limits.context, [&](int context) {
    return plan_for(model, options, plan.limits.threads, context, plan.expert_home).total_bytes() <=
           available_bytes;
  });
  if (longest == 0) return;
  throw Error(
      "at a context of {} the model needs {} of RAM, but {} is available; "
      "the longest context that fits is {}",
      plan.limits.context, format_bytes(plan.total_bytes()), format_bytes(available_bytes), longest);
}

}  // namespace

std::vector<backend::MemoryUse> RamPlan::ram() const {
  std::vector<backend::MemoryUse> all = weights;
  const uint64_t other_contexts = context_bytes / limits.context * (cache_tokens - limits.context);
  all.insert(all.end(), {{"KV cache", context_bytes + other_contexts + window_bytes},
                         {"recurrent state", state_bytes + journal_bytes},
                         {"scratch", scratch_bytes}});
  return all;
}

uint64_t RamPlan::total_bytes() const {
  uint64_t total = 0;
  for (const backend::MemoryUse& use : ram()) total += use.bytes;
  return total;
}

RamPlan make_plan(const model::Model& model, const backend::BackendOptions& options, int threads,
                  uint64_t available_bytes) {
  RamPlan plan = fit_context(model, options, threads, available_bytes, ExpertStore::Home::ram);
  const uint64_t other_bytes = plan.total_bytes() - model.expert_bytes();
  if (const auto reason = reason_to_map_experts(model, other_bytes, available_bytes)) {
    plan = fit_context(model, options, threads, available_bytes, ExpertStore::Home::file);
    plan.notes.push_back(*reason);
  }
  if (options.context && plan.total_bytes() > available_bytes)
    refuse_context(model, options, plan, available_bytes);
  const uint64_t left_bytes = available_bytes - std::min(available_bytes, plan.total_bytes());
  const uint64_t token_bytes =
      std::max<uint64_t>(1, ceil_div<uint64_t>(plan.context_bytes, plan.limits.context));
  const uint64_t other_tokens = static_cast<uint64_t>(plan.limits.context) * (plan.sequences - 1);
  plan.cache_tokens += static_cast<int64_t>(std::min(other_tokens, left_bytes / token_bytes));
  return plan;
}

int chunk_tokens_for(std::optional<int> asked, int context) {
  return std::min(asked.value_or(kDefaultChunkTokens), context);
}

void fit_scratch(RamPlan& plan, const model::Model& model, int chunk_tokens) {
  plan.limits.rows = std::max(chunk_tokens, kMaxWindow);
  plan.scratch_bytes = Pass::bytes(model, plan.limits);
}

}  // namespace strata::cpu
