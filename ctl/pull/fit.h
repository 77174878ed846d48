// Estimates where a model's weights would lie (docs/memory.md), and which of several models suits a machine.
// The daemon's own plan also knows the context and the driver, so it can differ by a GiB or so.
#pragma once

#include <cstdint>
#include <optional>
#include <span>

#include "ctl/client.h"
#include "ctl/library/inspect.h"

namespace strata::ctl {

struct Budgets {
  uint64_t vram_bytes = 0;  // 0 without a GPU
  uint64_t ram_bytes = 0;
  size_t cards = 1;
};

// A running daemon's, since what it holds would be free for another model. Or else those that one would get.
Budgets find_budgets(const Client& daemon);

struct Fit {
  uint64_t vram_bytes = 0;
  uint64_t ram_bytes = 0;
  uint64_t disk_bytes = 0;  // of experts; the n-grams are always there
  bool whole_on_gpu = false;
  bool too_large = false;  // Not even the weights that every token uses have room.
};

Fit estimate_fit(const ModelFacts& model, const Budgets& budgets);

// The largest that is fast and leaves RAM to spare, or else the smallest that runs. Empty if none does.
std::optional<size_t> recommend(std::span<const ModelFacts> models, const Budgets& budgets);

}  // namespace strata::ctl
