// What it takes to make a request and to read its reply. It is there even while the weights are not, and
// only its context changes.
#pragma once

#include <atomic>
#include <ctime>
#include <filesystem>
#include <optional>
#include <string>

#include "engine/model/gguf/gguf.h"
#include "engine/serve/images/image_reader.h"
#include "engine/serve/request/sampling_defaults.h"
#include "engine/text/chat/chat.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace strata::model {
struct Shape;
}

namespace strata::serve {

struct ServedModel {
  // Reads no weights, so whatever is wrong here is an Error at once. `chat_template` is a file to use in
  // place of the model's template, or empty. `yarn` is the setting, if it was given for this model.
  explicit ServedModel(const gguf::Files& files, const std::filesystem::path& chat_template = {},
                       std::optional<double> yarn = {});

  std::string name;
  std::filesystem::path path;
  std::string architecture;
  uint64_t bytes = 0;  // of its tensors
  int vocabulary = 0;
  std::optional<double> yarn_factor;
  int trained_context = 0;
  bool reads_ngrams = false;
  std::atomic<int> context = 0;  // Until a load has settled it, the most that it can be.
  SamplingOptions sampling;      // as the file recommends
  text::Tokenizer tokenizer;
  text::ChatFormat chat_format;
  ChatSampling chat_sampling;
  bool family_reads_images = false;
  std::optional<ImageReader> image_reader;  // with a vision tower
  Token image_token = kNoToken;             // the placeholder for each of an image's vectors

  // An Error if the tokenizer cannot mark an image. Call it before the model is shared.
  void accept_images(const model::TowerShape& tower);
  // Why the model reads no images, and what would help. Empty if it does.
  [[nodiscard]] std::string_view obstacle_to_images() const;

 private:
  ServedModel(const gguf::Files& files, const model::Shape& shape, const std::filesystem::path& chat_template,
              std::optional<double> yarn);
};

// What a list of models says of one.
struct ModelListing {
  std::string name;
  std::filesystem::path path;
  std::string architecture;
  uint64_t bytes = 0;
  std::time_t modified = 0;
  int context = 0;
};

ModelListing listing_of(const ServedModel& model);

}  // namespace strata::serve
