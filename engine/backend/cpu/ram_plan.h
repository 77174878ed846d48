// What the CPU back end will keep in RAM, worked out before any of it is allocated.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/cpu/expert_store.h"
#include "engine/backend/cpu/scratch.h"
#include "engine/backend/options.h"

namespace strata::cpu {

struct RamPlan {
  PassLimits limits;
  int sequences = 0;
  backend::KvFormat kv = backend::KvFormat::f16;
  ExpertStore::Home expert_home = ExpertStore::Home::ram;
  uint64_t state_bytes = 0;  // of all the sequences: see SequenceArenas
  uint64_t journal_bytes = 0;
  uint64_t window_bytes = 0;
  uint64_t context_bytes = 0;  // of one full sequence's KV cache
  int64_t cache_tokens = 0;    // that the sequences may hold together: a context at least
  uint64_t scratch_bytes = 0;
  std::vector<backend::MemoryUse> weights;
  std::vector<std::string> notes;  // where the plan is less than was asked for

  [[nodiscard]] std::vector<backend::MemoryUse> ram() const;
  [[nodiscard]] uint64_t total_bytes() const;
};

// An automatic context shrinks to what fits in `available_bytes`. If that does not make room for the experts,
// they stay in the file. A context that was asked for and is still too long is an Error that names the
// longest that fits. Where none does, the plan needs more than is available. The other sequences' KV caches
// get what is left.
RamPlan make_plan(const model::Model& model, const backend::BackendOptions& options, int threads,
                  uint64_t available_bytes);

// What the setting comes to in that context.
int chunk_tokens_for(std::optional<int> asked, int context);

// Gives the plan scratch memory for chunks of that many tokens.
void fit_scratch(RamPlan& plan, const model::Model& model, int chunk_tokens);

}  // namespace strata::cpu
