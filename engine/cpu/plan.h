// What the CPU back end will keep in RAM, worked out before any of it is allocated.
#pragma once

#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/backend/options.h"
#include "engine/cpu/scratch.h"

namespace strata::cpu {

struct Plan {
  StepLimits limits;
  int chunk_tokens = 0;
  int sequences = 0;
  uint64_t state_bytes = 0;  // of all the sequences: see Sequence
  uint64_t cache_bytes = 0;
  std::vector<MemoryUse> ram;
  std::vector<std::string> notes;  // where the plan is less than was asked for

  [[nodiscard]] uint64_t total_bytes() const;
};

// An automatic context shrinks to what fits in `available_bytes`. The plan may still need more.
Plan make_plan(const Model& model, const BackendOptions& options, int threads, uint64_t available_bytes);

}  // namespace strata::cpu
