#include "engine/serve/model_catalog.h"

#include <algorithm>

#include "engine/backend/limits.h"
#include "engine/base/log.h"
#include "engine/model/model.h"
#include "engine/model/vision/tower.h"
#include "engine/serve/open_backend.h"
#include "engine/serve/request/request.h"
#include "engine/settings/model_records.h"

namespace strata::serve {
namespace {

namespace fs = std::filesystem;

// Nobody asked for this draft layer, so the model goes without it if it does not suit.
std::shared_ptr<const gguf::Files> open_pulled_draft(const gguf::Files& files, const fs::path& draft) {
  try {
    if (draft.empty() || model::Model(files, nullptr, true).shape().draft) return nullptr;
    auto draft_files = std::make_shared<const gguf::Files>(draft);
    const model::Model checked(files, draft_files, true);
    return draft_files;
  } catch (const Error& error) {
    log::warning("the draft layer {} is not used: {}", draft.native(), error.what());
    return nullptr;
  }
}

// A tower that was only found beside the model is left out if it does not suit.
void open_tower(OpenModel& model, const fs::path& named, const fs::path& pulled) {
  if (named.empty() && (pulled.empty() || !model.family_reads_images)) return;
  try {
    auto tower =
        std::make_shared<const model::Tower>(gguf::Files(named.empty() ? pulled : named), model.files);
    model.accept_images(tower->shape());
    model.tower = std::move(tower);
  } catch (const Error& error) {
    if (!named.empty()) throw Error("mmproj: {}", error.what());
    log::warning("the vision tower {} is not used: {}", pulled.native(), error.what());
  }
}

}  // namespace

OpenModel::OpenModel(gguf::Files model_files, const fs::path& chat_template, std::optional<double> yarn)
    : ServedModel(model_files, chat_template, yarn),
      files(std::move(model_files)),
      state_key(settings::model_key(name, files)) {}

std::shared_ptr<OpenModel> ModelCatalog::open_as_set() {
  const settings::Library models = library();
  return open(models.locate(settings_.current().model), models);
}

void ModelCatalog::set_default(std::shared_ptr<OpenModel> model) {
  const std::lock_guard lock(mutex_);
  std::swap(default_, model);
}

std::shared_ptr<OpenModel> ModelCatalog::default_model() const {
  const std::lock_guard lock(mutex_);
  return default_;
}

std::shared_ptr<OpenModel> ModelCatalog::find(std::string_view name) {
  std::shared_ptr<OpenModel> usual = default_model();
  if (name.empty() || name == usual->name) return usual;
  try {
    const settings::Library models = library();
    const settings::LibraryModel* named = models.named(name);
    return named != nullptr ? open(named->path(), models) : usual;
  } catch (const Error& error) {
    throw RequestError(RequestError::Kind::invalid, error.what(), "model");
  }
}

std::vector<ModelListing> ModelCatalog::list() const {
  const std::shared_ptr<const OpenModel> usual = default_model();
  std::vector<ModelListing> all{listing_of(*usual)};

  const settings::Library models = library();
  for (const settings::LibraryModel& model : models.models()) {
    const std::shared_ptr<const OpenModel> opened = if_open(model.path());
    if (opened == usual) continue;
    try {
      const model::Shape shape = model::read_shape(gguf::Files(model.path()));
      all.push_back({model.name, model.path(), std::string(shape.family->name), model.bytes, model.modified,
                     opened ? opened->context.load() : expected_context(shape.trained_context)});
    } catch (const Error&) {
      continue;  // `stratactl models` shows the reason.
    }
  }
  return all;
}

void ModelCatalog::unsettle_contexts() {
  const std::lock_guard lock(mutex_);
  for (const auto& [path, known] : open_) {
    if (const std::shared_ptr<OpenModel> model = known.lock()) {
      model->context = expected_context(model->trained_context);
      model->context_is_settled = false;
    }
  }
}

void ModelCatalog::forget(const OpenModel& model) {
  const std::lock_guard lock(mutex_);
  std::erase_if(open_, [&](const auto& entry) { return entry.second.lock().get() == &model; });
}

settings::Library ModelCatalog::library() const { return settings::Library(settings_.at_start().models_dir); }

std::shared_ptr<OpenModel> ModelCatalog::if_open(const fs::path& path) const {
  const std::lock_guard lock(mutex_);
  const auto found = open_.find(path);
  return found != open_.end() ? found->second.lock() : nullptr;
}

std::shared_ptr<OpenModel> ModelCatalog::open(const fs::path& path, const settings::Library& library) {
  const settings::LibraryModel* listed = library.with_file(path);
  const fs::path& key = listed != nullptr ? listed->path() : path;
  if (std::shared_ptr<OpenModel> model = if_open(key)) return model;
  const std::lock_guard opening(opening_);
  if (std::shared_ptr<OpenModel> model = if_open(key)) return model;

  // The settings that name other files, and YaRN, were given for one model, and would not suit another.
  const settings::Settings& given = settings_.at_start();
  gguf::Files files(path);
  const bool at_start = is_model_at_start(files, library);
  const auto model =
      std::make_shared<OpenModel>(std::move(files), at_start ? given.chat_template : fs::path(),
                                  at_start ? given.backend.yarn_factor : std::nullopt);
  model->context = expected_context(model->trained_context);
  if (at_start) model->draft_files = open_draft_files(given.backend.draft_model);
  if (listed != nullptr) {
    model->name = listed->name;
    if (!model->draft_files && given.backend.own_draft_layer)
      model->draft_files = open_pulled_draft(model->files, listed->draft);
  }
  if (given.mmproj)
    open_tower(*model, at_start ? *given.mmproj : fs::path(),
               listed != nullptr ? listed->mmproj : fs::path());
  const std::lock_guard lock(mutex_);
  open_[key] = model;
  return model;
}

bool ModelCatalog::is_model_at_start(const gguf::Files& files, const settings::Library& library) const {
  try {
    const fs::path given = library.locate(settings_.at_start().model);
    return given == files.path() ||
           fs::equivalent(gguf::Files(given).path(), files.path());  // A later shard?
  } catch (const std::exception&) {
    return false;
  }
}

// A load may find room only for less.
int ModelCatalog::expected_context(int trained_context) const {
  std::vector<std::string> notes;
  return backend::wanted_context(settings_.current().backend.context, trained_context, notes);
}

}  // namespace strata::serve
