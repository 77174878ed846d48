// Divides the VRAM budget before anything is allocated, or refuses it with the figures and a way out.
#pragma once

#include <functional>

#include "engine/backend/options.h"
#include "engine/backend/status.h"

namespace strata::backend {

inline constexpr char kStateMemoryName[] = "KV cache and states";

struct VramNeeds {
  uint64_t context_bytes = 0;  // what CUDA itself has taken
  uint64_t free_bytes = 0;     // what the card has left beside that
  uint64_t dense_bytes = 0;
  uint64_t slab_bytes = 0;
  int trained_context = 0;
  std::function<uint64_t(int context)> state_bytes;  // the KV cache and recurrent states of one full sequence
  std::function<uint64_t(int context)> step_bytes;
  std::function<uint64_t(int context, int chunk)> scratch_bytes;
};

struct ChunkPlan {
  int tokens = 0;
  int pass_tokens = 0;  // as in Chunking
  int scratch_slabs = 0;
  std::string note;  // why it is shorter than was asked
};

struct VramPlan {
  uint64_t budget_bytes = 0;
  int context = 0;
  uint64_t pool_bytes = 0;  // what the sequences and the expert cache share
  int most_slabs = 0;       // of the expert cache, while the sequences are empty
  bool experts_on_disk = false;
  ChunkPlan chunk;
  std::vector<MemoryUse> fixed;    // everything but the pool
  std::vector<std::string> notes;  // where it gives less than was asked
};

// What a card has for its layers' dense weights, states and experts, at that context.
uint64_t room_for_layers(const VramNeeds& needs, std::optional<uint64_t> asked_budget, int context);

// `card` counts the options' cards.
VramPlan plan_vram(const VramNeeds& needs, const BackendOptions& options, size_t card = 0);
// For all of them, with the longest context that each can have.
std::vector<VramPlan> plan_cards(std::span<const VramNeeds> needs, const BackendOptions& options);

// The chunk for a plan whose context and slabs stand. A chunk streams all the absent experts whatever its
// length, but what it borrows must be fetched again, so "auto" is the longest that takes half the pool or
// less. Where that means reading the disk, a pass takes two chunks if the same rule allows it. Any pass fits
// beside one full sequence.
ChunkPlan plan_chunk(const VramNeeds& needs, const VramPlan& plan, std::optional<int> asked);

}  // namespace strata::backend
