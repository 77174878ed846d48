#include "engine/serve/images/prompt_images.h"

#include <algorithm>

namespace strata::serve {

bool PromptImages::prepare(int from, int to) {
  ImageCache& cache = prompts_.images();
  for (size_t i = 0; i < vectors_.size() && request_.image_spans[i].first < to; ++i) {
    std::shared_ptr<ImageVectors>& vectors = vectors_[i];
    if (request_.image_spans[i].end() <= from) {
      vectors.reset();
      continue;
    }
    // Another request may have finished the same image while this one waited for the tower.
    if (!vectors || (!vectors->complete() && !vectors->encoding))
      vectors = cache.find(request_.cache_scope, request_.images[i], uses_cache_);
    const bool was_complete = vectors->complete();
    if (!was_complete) cache.advance(vectors);
    if (uses_cache_ && vectors->complete()) prompts_.keep_image(vectors);
    if (!was_complete) return false;
  }
  return true;
}

const float* PromptImages::vector_at(int position) const {
  const auto& spans = request_.image_spans;
  const auto span = std::ranges::upper_bound(spans, position, {}, &model::ImageSpan::end);
  if (span == spans.end() || position < span->first) return nullptr;
  const size_t index = span - spans.begin();
  return &vectors_[index]
              ->values[static_cast<size_t>(position - span->first) * request_.images[index]->vector_width];
}

std::vector<Token> PromptImages::cache_key(std::span<const Token> text) const {
  std::vector<Token> key(text.begin(), text.end());
  for (size_t i = 0; i < vectors_.size(); ++i) {
    const model::ImageSpan& span = request_.image_spans[i];
    const ImageDigest& digest = request_.images[i]->digest;
    for (int at = 0; at < span.tokens() && span.first + at < std::ssize(key); ++at)
      key[span.first + at] = -1 - static_cast<Token>(at < std::ssize(digest) ? digest[at] >> 1 : 0);
  }
  return key;
}

}  // namespace strata::serve
