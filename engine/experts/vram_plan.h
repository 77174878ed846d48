// Divides the VRAM budget before anything is allocated, or refuses it with the figures and a way out.
#pragma once

#include <functional>

#include "engine/backend/backend.h"
#include "engine/backend/options.h"
#include "engine/experts/residency.h"

namespace strata {

struct VramNeeds {
  uint64_t context_bytes = 0;  // what CUDA itself has taken
  uint64_t free_bytes = 0;     // what the card has left beside that
  uint64_t dense_bytes = 0;
  uint64_t slab_bytes = 0;
  int trained_context = 0;
  std::function<uint64_t(int context)> state_bytes;  // KV caches and recurrent states of all sequences
  std::function<uint64_t(int context)> step_bytes;
  std::function<uint64_t(int context, int chunk)> scratch_bytes;
};

struct VramPlan {
  uint64_t budget_bytes = 0;
  int context = 0;
  int chunk_tokens = 0;
  SlabLimits slabs;
  std::vector<MemoryUse> fixed;    // everything but the expert cache
  std::vector<std::string> notes;  // where it gives less than was asked
};

VramPlan plan_vram(const VramNeeds& needs, const BackendOptions& options);

}  // namespace strata
