#include "engine/serve/served_model.h"

#include <sys/stat.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/model/shape.h"
#include "engine/text/chat/chat_source.h"
#include "engine/text/chat/image_markup.h"

namespace strata::serve {

ServedModel::ServedModel(const gguf::Files& files, const std::filesystem::path& chat_template,
                         std::optional<double> yarn)
    : ServedModel(files, model::read_shape(files, yarn), chat_template, yarn) {}

ServedModel::ServedModel(const gguf::Files& files, const model::Shape& shape,
                         const std::filesystem::path& chat_template, std::optional<double> yarn)
    : path(std::filesystem::absolute(files.path())),
      architecture(shape.family->name),
      vocabulary(shape.vocabulary),
      yarn_factor(yarn),
      trained_context(shape.trained_context),
      reads_ngrams(shape.ngrams.heads() > 0),
      sampling(recommended_sampling(files)),
      tokenizer(files),
      chat_format(text::load_chat_format(files, tokenizer, chat_template)),
      chat_sampling(serve::chat_sampling(files, architecture, chat_format.traits())),
      family_reads_images(shape.family->images) {
  const std::string_view given_name = files.has("general.name") ? files.text("general.name") : "";
  name = printable(given_name.empty() ? files.path().stem().string() : given_name);
  for (const gguf::Tensor& tensor : files.tensors()) bytes += tensor.bytes;
  if (tokenizer.size() > vocabulary) {
    throw Error("{}: the tokenizer has {} tokens, but the model has embeddings for {}; download it again",
                files.path().string(), tokenizer.size(), vocabulary);
  }
}

void ServedModel::accept_images(const model::TowerShape& tower) {
  const text::Piece markup{std::string(text::kImageMarkup), /*markup=*/true};
  const std::vector<Token> tokens = tokenizer.encode({&markup, 1});
  if (tokens.size() != 3 || !tokenizer.is_control(tokens[1])) {
    throw Error("{}: the tokenizer lacks the control tokens {}; use another conversion of the model",
                path.string(), text::kImageMarkup);
  }
  image_token = tokens[1];
  image_reader.emplace(tower);
}

std::string_view ServedModel::obstacle_to_images() const {
  if (!family_reads_images) return "this model reads only text";
  if (!image_reader)
    return "this model has no vision tower; get it with `stratactl pull --mmproj`, or name it in mmproj";
  return "";
}

ModelListing listing_of(const ServedModel& model) {
  struct stat file {};
  ::stat(model.path.c_str(), &file);  // The time stays 0 if the file has gone.
  return {model.name, model.path, model.architecture, model.bytes, file.st_mtime, model.context};
}

}  // namespace strata::serve
