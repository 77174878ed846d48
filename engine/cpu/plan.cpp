#include "engine/cpu/plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/backend/context_search.h"
#include "engine/backend/limits.h"
#include "engine/base/error.h"
#include "engine/base/units.h"
#include "engine/cpu/step.h"

namespace strata::cpu {
namespace {

// Enough rows that arithmetic and not memory sets the pace, and few enough that a cancelled prompt stops
// soon.
constexpr int kDefaultChunkTokens = 256;

Plan plan_for(const Model& model, const BackendOptions& options, int threads, int context,
              ExpertStore::Home home) {
  SequenceArenas arenas;
  const Sequence measured(model.shape(), context, options.kv, arenas);
  Plan plan{.limits = {.context = context, .threads = threads},
            .sequences = options.sequences,
            .kv = options.kv,
            .expert_home = home,
            .state_bytes = arenas.state.used_bytes() * options.sequences,
            .journal_bytes = arenas.journal.used_bytes() * options.sequences,
            .cache_bytes = arenas.cache.used_bytes() * options.sequences,
            .weights = {{"dense weights", model.dense_bytes()}, {"embedding", model.embedding_bytes()}}};
  if (home == ExpertStore::Home::ram) plan.weights.push_back({"experts", model.expert_bytes()});
  fit_scratch(plan, model, chunk_tokens_for(options.prefill_chunk, context));
  return plan;
}

Plan fit_context(const Model& model, const BackendOptions& options, int threads, uint64_t available_bytes,
                 ExpertStore::Home home) {
  std::vector<std::string> notes;
  const int wanted = wanted_context(options.context, model.shape().trained_context, notes);
  Plan plan = plan_for(model, options, threads, wanted, home);
  plan.notes = std::move(notes);
  while (!options.context && plan.total_bytes() > available_bytes &&
         plan.limits.context > kLeastAutomaticContext) {
    plan = plan_for(model, options, threads, round_up(plan.limits.context / 2, kLeastAutomaticContext), home);
  }
  if (plan.limits.context < wanted) {
    plan.notes.push_back(fmt::format("the context is {} tokens, not {}, since only {} of RAM is available",
                                     plan.limits.context, wanted, format_bytes(available_bytes)));
  }
  return plan;
}

// Returns if not even a short context fits, since the context is then not the cause.
void refuse_context(const Model& model, const BackendOptions& options, const Plan& plan,
                    uint64_t available_bytes) {
  const int longest = longest_context(plan.limits.context, [&](int context) {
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

std::vector<MemoryUse> Plan::ram() const {
  std::vector<MemoryUse> all = weights;
  all.insert(all.end(), {{"KV cache", cache_bytes},
                         {"recurrent state", state_bytes + journal_bytes},
                         {"scratch", scratch_bytes}});
  return all;
}

uint64_t Plan::total_bytes() const {
  uint64_t total = 0;
  for (const MemoryUse& use : ram()) total += use.bytes;
  return total;
}

Plan make_plan(const Model& model, const BackendOptions& options, int threads, uint64_t available_bytes) {
  Plan plan = fit_context(model, options, threads, available_bytes, ExpertStore::Home::ram);
  const uint64_t other_bytes = plan.total_bytes() - model.expert_bytes();
  if (const auto reason = reason_to_map_experts(model, other_bytes, available_bytes)) {
    plan = fit_context(model, options, threads, available_bytes, ExpertStore::Home::file);
    plan.notes.push_back(*reason);
  }
  if (options.context && plan.total_bytes() > available_bytes)
    refuse_context(model, options, plan, available_bytes);
  return plan;
}

int chunk_tokens_for(std::optional<int> asked, int context) {
  return std::min(asked.value_or(kDefaultChunkTokens), context);
}

void fit_scratch(Plan& plan, const Model& model, int chunk_tokens) {
  plan.limits.rows = std::max(chunk_tokens, kMaxWindow);
  plan.scratch_bytes = Step::bytes(model, plan.limits);
}

}  // namespace strata::cpu
