// Runs the vision tower, one image at a time, and keeps the vectors of the latest images.
//
// The prompt cache spares most images a second encoding, but not those after the place where a prompt parts
// from the last one. That befalls every tool's result once the user asks another question.
//
// Owned by the decode thread.
#pragma once

#include <list>
#include <memory>
#include <string>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/serve/images/image.h"

namespace strata::serve {

struct ImageVectors {
  std::string scope;  // as in Request
  ImageDigest digest{};
  std::shared_ptr<const Image> image;  // null once the vectors are complete
  std::vector<float> values;
  std::unique_ptr<backend::ImageEncoding> encoding;  // while it is under way

  [[nodiscard]] bool complete() const { return image == nullptr; }
};

class ImageCache {
 public:
  // The back end must outlive it, and all that `find` returns. The limit starts at 0, which keeps nothing.
  explicit ImageCache(backend::Backend& backend) : backend_(backend) {}

  void set_limit(uint64_t bytes);
  [[nodiscard]] uint64_t bytes() const { return bytes_; }
  // How many times the tower has run to its end.
  [[nodiscard]] uint64_t encoded() const { return encoded_; }

  // The vectors that it has, if they may be reused, or else incomplete ones.
  std::shared_ptr<ImageVectors> find(const std::string& scope, std::shared_ptr<const Image> image,
                                     bool reuse);
  // Gives the tower one turn for incomplete vectors, or for those that it began earlier. An encoding ends
  // with the last pointer to its vectors.
  void advance(const std::shared_ptr<ImageVectors>& vectors);
  void keep(const std::shared_ptr<ImageVectors>& complete);

 private:
  void take_turn(ImageVectors& vectors);

  backend::Backend& backend_;
  std::list<std::shared_ptr<ImageVectors>> kept_;  // the latest first
  std::weak_ptr<ImageVectors> begun_;
  uint64_t limit_bytes_ = 0;
  uint64_t bytes_ = 0;
  uint64_t encoded_ = 0;
};

}  // namespace strata::serve
