#include "engine/generate/penalties.h"

#include <utility>

namespace strata {

Penalties::Penalties(const Request& request) : options_(request.sampling) {
  for (const auto& [token, bias] : request.logit_bias) adjustments_[entry_for(token).index].bias = bias;
  if (options_.repetition_penalty == 1) return;
  for (const Token token : request.prompt) {
    adjustments_[entry_for(token).index].repetition = options_.repetition_penalty;
  }
}

void Penalties::count_generated(Token token) {
  if (options_.repetition_penalty == 1 && options_.presence_penalty == 0 && options_.frequency_penalty == 0) {
    return;
  }
  Entry& entry = entry_for(token);
  Adjustment& adjustment = adjustments_[entry.index];
  adjustment.repetition = options_.repetition_penalty;
  adjustment.bias -= options_.frequency_penalty;
  if (!std::exchange(entry.generated, true)) adjustment.bias -= options_.presence_penalty;
}

Penalties::Entry& Penalties::entry_for(Token token) {
  const auto [place, is_new] = entries_.try_emplace(token, Entry{.index = adjustments_.size()});
  if (is_new) adjustments_.push_back({.token = token});
  return place->second;
}

}  // namespace strata
