// Keeps a request's penalties and logit bias as the list of adjustments that a sampler applies.
#pragma once

#include <cstddef>
#include <span>
#include <unordered_map>
#include <vector>

#include "engine/serve/request/request.h"
#include "kernels/sampling.h"

namespace strata::serve {

class Penalties {
 public:
  explicit Penalties(const Request& request);

  // Takes constant time, and invalidates adjustments().
  void count_generated(Token token);

  // Empty if the request has neither penalties nor bias.
  [[nodiscard]] std::span<const Adjustment> adjustments() const { return adjustments_; }
  // What the adjustments would be after `drafts`. The result may lie in `storage`.
  std::span<const Adjustment> adjustments_after(std::span<const Token> drafts,
                                                std::vector<Adjustment>& storage) const;

 private:
  struct Entry {
    size_t index = 0;  // in the adjustments
    float bias = 0;    // the request's
    // Within the window.
    int uses = 0;
    int generated = 0;
  };
  using Entries = std::unordered_map<Token, Entry>;

  [[nodiscard]] bool penalises() const;
  static Entry& entry_for(Token token, Entries& entries, std::vector<Adjustment>& adjustments);
  // Counts the token at `position` of the text and `drafts`, and forgets the one that leaves the window.
  void advance(size_t position, std::span<const Token> drafts, Entries& entries,
               std::vector<Adjustment>& adjustments) const;

  SamplingOptions options_;
  size_t prompt_tokens_;
  std::vector<Token> text_;  // empty without penalties
  std::vector<Adjustment> adjustments_;
  Entries entries_;
};

}  // namespace strata::serve
