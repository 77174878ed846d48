#include "engine/cpu/plan.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/base/units.h"
#include "engine/cpu/step.h"

namespace strata::cpu {
namespace {

// Enough rows that arithmetic and not memory sets the pace, and few enough that a cancelled prompt stops
// soon.
constexpr int kDefaultChunkTokens = 256;
// Below this a refusal serves better than a context that no conversation fits in.
constexpr int kLeastAutomaticContext = 2048;

Plan plan_for(const Model& model, const BackendOptions& options, int threads, int context) {
  Plan plan{.chunk_tokens = std::min(options.prefill_chunk.value_or(kDefaultChunkTokens), context),
            .sequences = options.sequences};
  plan.limits = {.rows = std::max(plan.chunk_tokens, kMaxWindow), .context = context, .threads = threads};
  Arena state;
  Arena cache;
  const Sequence measured(model.shape(), context, state, cache);
  plan.state_bytes = state.used_bytes() * plan.sequences;
  plan.cache_bytes = cache.used_bytes() * plan.sequences;
  plan.ram = {{"dense weights", model.dense_bytes()}, {"embedding", model.embedding_bytes()},
              {"experts", model.expert_bytes()},      {"KV cache", plan.cache_bytes},
              {"recurrent state", plan.state_bytes},  {"scratch", Step::bytes(model, plan.limits)}};
  return plan;
}

}  // namespace

uint64_t Plan::total_bytes() const {
  uint64_t total = 0;
  for (const MemoryUse& use : ram) total += use.bytes;
  return total;
}

Plan make_plan(const Model& model, const BackendOptions& options, int threads, uint64_t available_bytes) {
  const int trained = model.shape().trained_context;
  const int wanted = std::min(options.context.value_or(kDefaultContext), trained);
  Plan plan = plan_for(model, options, threads, wanted);
  if (options.context > trained) {
    plan.notes.push_back(
        fmt::format("the context is {} tokens, not {}, since the model was trained for no more", trained,
                    *options.context));
  }
  while (!options.context && plan.total_bytes() > available_bytes &&
         plan.limits.context > kLeastAutomaticContext) {
    plan = plan_for(model, options, threads, round_up(plan.limits.context / 2, kLeastAutomaticContext));
  }
  if (plan.limits.context < wanted) {
    plan.notes.push_back(fmt::format("the context is {} tokens, not {}, since only {} of RAM is available",
                                     plan.limits.context, wanted, format_bytes(available_bytes)));
  }
  return plan;
}

}  // namespace strata::cpu
