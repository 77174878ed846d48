#include "engine/backend/cpu/sequence_memory.h"

#include <numeric>

namespace strata::cpu {

SequenceMemory::SequenceMemory(const model::Shape& shape, const RamPlan& plan)
    : room_tokens_(plan.cache_tokens),
      memory_(plan.state_bytes + plan.journal_bytes + plan.window_bytes +
              plan.sequences * plan.context_bytes),
      held_(plan.sequences) {
  SequenceArenas arenas{
      .state = Arena(memory_.data()),
      .journal = Arena(memory_.data() + plan.state_bytes),
      .windows = Arena(memory_.data() + plan.state_bytes + plan.journal_bytes),
      .cache = Arena(memory_.data() + plan.state_bytes + plan.journal_bytes + plan.window_bytes)};
  sequences_.reserve(plan.sequences);
  for (int i = 0; i < plan.sequences; ++i)
    sequences_.emplace_back(shape, plan.limits.context, plan.kv, arenas);
}

bool SequenceMemory::has_room(std::span<const int> lengths) const {
  return std::reduce(lengths.begin(), lengths.end(), int64_t{0}) <= room_tokens_;
}

void SequenceMemory::truncate(int sequence, int tokens) {
  if (tokens >= held_[sequence]) return;
  sequences_[sequence].discard_history(tokens, held_[sequence]);
  held_[sequence] = tokens;
}

}  // namespace strata::cpu
