#include "engine/backend/ram_budget.h"

#include <fmt/core.h>

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/platform/memory.h"

namespace strata::backend {

RamBudget plan_ram_budget(std::optional<uint64_t> asked, std::optional<uint64_t> prompt_cache,
                          uint64_t available_bytes) {
  RamBudget budget;
  budget.bytes =
      std::min(available_bytes, asked.value_or(available_bytes - ram_headroom_bytes(available_bytes)));
  if (asked > available_bytes) {
    budget.note = fmt::format("the RAM budget is {}, not {}, since no more is available",
                              format_bytes(available_bytes), format_bytes(*asked));
  }
  budget.prompt_cache_bytes = prompt_cache_share_bytes(budget.bytes, prompt_cache);
  return budget;
}

void require_ram(uint64_t needed_bytes, uint64_t backend_bytes) {
  strata::require_ram(needed_bytes);
  if (needed_bytes <= backend_bytes) return;
  throw Error(
      "the model needs {} of RAM, but the RAM budget leaves it {}; raise ram-budget, or try a smaller "
      "quantization or context",
      format_bytes(needed_bytes), format_bytes(backend_bytes));
}

}  // namespace strata::backend
