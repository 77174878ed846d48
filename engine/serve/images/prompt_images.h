// The images of one active request, of which it holds the vectors that its next step reads.
//
// Owned by the decode thread.
#pragma once

#include <memory>
#include <span>
#include <vector>

#include "engine/serve/prompt_cache/prompt_cache.h"
#include "engine/serve/request/request.h"

namespace strata::serve {

class PromptImages {
 public:
  // Both must outlive it.
  PromptImages(const Request& request, PromptCache& prompts, bool uses_cache)
      : request_(request), prompts_(prompts), uses_cache_(uses_cache), vectors_(request.images.size()) {}

  // Whether the vectors for the positions from <= p < to are there. If not, the tower has taken a turn
  // instead. It lets go of those before `from`.
  bool prepare(int from, int to);
  // Null for a position outside the images.
  [[nodiscard]] const float* vector_at(int position) const;

  // The start of the request's text as the prompt cache knows it. All images have the same placeholder, so
  // negative numbers that spell its digest stand for each.
  [[nodiscard]] std::vector<Token> cache_key(std::span<const Token> text) const;

 private:
  const Request& request_;
  PromptCache& prompts_;
  const bool uses_cache_;
  std::vector<std::shared_ptr<ImageVectors>> vectors_;  // by image
};

}  // namespace strata::serve
