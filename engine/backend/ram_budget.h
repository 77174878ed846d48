// Divides the RAM that the whole process may take between the back end and the prompt cache.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>
#include <string>

#include "engine/base/platform/headroom.h"

namespace strata::backend {

struct RamBudget {
  uint64_t bytes = UINT64_MAX;
  // What the back end must leave to the prompt cache, which also gets whatever else it leaves.
  uint64_t prompt_cache_bytes = 0;
  std::string note;  // why it is less than was asked

  [[nodiscard]] uint64_t backend_bytes() const { return left_beside(prompt_cache_bytes); }
  [[nodiscard]] uint64_t left_beside(uint64_t used) const {
    return bytes - std::min(bytes, kDaemonRamBytes + used);
  }
};

// From the settings ram-budget and prompt-cache, which are empty for "auto".
RamBudget plan_ram_budget(std::optional<uint64_t> asked, std::optional<uint64_t> prompt_cache,
                          uint64_t available_bytes);

// An Error with the figures and a way out, unless the machine and the back end's part of the budget both have
// so much.
void require_ram(uint64_t needed_bytes, uint64_t backend_bytes);

}  // namespace strata::backend
