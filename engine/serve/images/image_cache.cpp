#include "engine/serve/images/image_cache.h"

#include <algorithm>

#include "engine/base/failure.h"

namespace strata::serve {
namespace {

uint64_t bytes_of(const ImageVectors& vectors) { return vectors.values.size() * sizeof(float); }

auto same_as(const std::string& scope, const ImageDigest& digest) {
  return [&](const std::shared_ptr<ImageVectors>& other) {
    return other->digest == digest && other->scope == scope;
  };
}

}  // namespace

void ImageCache::set_limit(uint64_t bytes) {
  limit_bytes_ = bytes;
  for (; bytes_ > limit_bytes_; kept_.pop_back()) bytes_ -= bytes_of(*kept_.back());
}

std::shared_ptr<ImageVectors> ImageCache::find(const std::string& scope, std::shared_ptr<const Image> image,
                                               bool reuse) {
  const ImageDigest digest = image->digest;
  const auto found = std::ranges::find_if(kept_, same_as(scope, digest));
  if (reuse && found != kept_.end()) return *found;
  return std::make_shared<ImageVectors>(ImageVectors{scope, digest, std::move(image)});
}

// If another request's encoding fails here, that request begins it anew, and so hears of the cause itself.
void ImageCache::advance(const std::shared_ptr<ImageVectors>& vectors) {
  std::shared_ptr<ImageVectors> running = begun_.lock();
  if (!running || !running->encoding) begun_ = running = vectors;
  const std::optional<std::string> failure = failure_of([&] { take_turn(*running); });
  if (!failure) return;
  running->encoding.reset();
  if (running == vectors) throw Error("an image cannot be encoded: {}", *failure);
}

void ImageCache::take_turn(ImageVectors& vectors) {
  if (!vectors.encoding) {
    vectors.values.resize(static_cast<size_t>(vectors.image->tokens()) * vectors.image->vector_width);
    vectors.encoding = backend_.encode_image(vectors.image->read_pixels(), vectors.values);
  }
  if (!vectors.encoding->advance()) return;
  vectors.encoding.reset();
  vectors.image.reset();
  ++encoded_;
}

void ImageCache::keep(const std::shared_ptr<ImageVectors>& complete) {
  if (const auto found = std::ranges::find_if(kept_, same_as(complete->scope, complete->digest));
      found != kept_.end())
    return kept_.splice(kept_.begin(), kept_, found);
  if (bytes_of(*complete) > limit_bytes_) return;
  kept_.push_front(complete);
  bytes_ += bytes_of(*complete);
  set_limit(limit_bytes_);
}

}  // namespace strata::serve
