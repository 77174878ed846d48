#include "engine/serve/scheduler/penalties.h"

namespace strata::serve {

Penalties::Penalties(const Request& request)
    : options_(request.sampling), prompt_tokens_(request.prompt.size()) {
  for (const auto& [token, bias] : request.logit_bias) {
    Entry& entry = entry_for(token, entries_, adjustments_);
    adjustments_[entry.index].bias = entry.bias = bias;
  }
  if (!penalises()) return;
  text_ = request.prompt;
  for (size_t position = 0; position < prompt_tokens_; ++position)
    advance(position, {}, entries_, adjustments_);
}

bool Penalties::penalises() const {
  return options_.repetition_penalty != 1 || options_.presence_penalty != 0 ||
         options_.frequency_penalty != 0;
}

void Penalties::count_generated(Token token) {
  if (!penalises()) return;
  text_.push_back(token);
  advance(text_.size() - 1, {}, entries_, adjustments_);
}

std::span<const Adjustment> Penalties::adjustments_after(std::span<const Token> drafts,
                                                         std::vector<Adjustment>& storage) const {
  if (!penalises()) return adjustments_;
  storage = adjustments_;
  Entries changed;
  for (size_t i = 0; i < drafts.size(); ++i) advance(text_.size() + i, drafts, changed, storage);
  return storage;
}

Penalties::Entry& Penalties::entry_for(Token token, Entries& entries, std::vector<Adjustment>& adjustments) {
  const auto [place, is_new] = entries.try_emplace(token, Entry{.index = adjustments.size()});
  if (is_new) adjustments.push_back({.token = token});
  return place->second;
}

void Penalties::advance(size_t position, std::span<const Token> drafts, Entries& entries,
                        std::vector<Adjustment>& adjustments) const {
  const size_t window = options_.penalty_window;
  const auto count = [&](size_t at, int more) {
    const bool in_prompt = at < prompt_tokens_;
    if (in_prompt && (options_.repetition_penalty == 1 || (window > 0 && at + window < prompt_tokens_)))
      return;
    const Token token = at < text_.size() ? text_[at] : drafts[at - text_.size()];
    if (const auto known = entries_.find(token); known != entries_.end()) entries.insert(*known);
    Entry& entry = entry_for(token, entries, adjustments);
    entry.uses += more;
    entry.generated += in_prompt ? 0 : more;
    Adjustment& adjustment = adjustments[entry.index];
    adjustment.repetition = entry.uses > 0 ? options_.repetition_penalty : 1;
    adjustment.bias = entry.bias - static_cast<float>(entry.generated) * options_.frequency_penalty -
                      (entry.generated > 0 ? options_.presence_penalty : 0);
  };
  count(position, 1);
  if (window > 0 && position >= window) count(position - window, -1);
}

}  // namespace strata::serve
