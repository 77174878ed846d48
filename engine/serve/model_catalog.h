// The models that requests can name: the default one, and those of the library.
//
// A model's files stay open while it is the default, is loaded, or has a request. So if another file is
// renamed over one meanwhile, the old model is still served.
//
// Any thread may call anything, and may then wait for the disk.
#pragma once

#include <filesystem>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "engine/serve/served_model.h"
#include "engine/settings/library.h"
#include "engine/settings/live_settings.h"

namespace strata::serve {

// A model, and what it takes to load it. What this adds to its base belongs to the decode thread.
struct OpenModel : ServedModel {
  OpenModel(gguf::Files model_files, const std::filesystem::path& chat_template, std::optional<double> yarn);

  gguf::Files files;
  std::shared_ptr<const gguf::Files> draft_files;  // null without a separate draft layer
  std::shared_ptr<const model::Tower> tower;       // null without one
  std::string state_key;                           // part of the names of its state files
  bool context_is_settled = false;                 // by a load
};

class ModelCatalog {
 public:
  explicit ModelCatalog(const settings::LiveSettings& settings) : settings_(settings) {}

  // Opens what the setting `model` names now, or throws an Error.
  [[nodiscard]] std::shared_ptr<OpenModel> open_as_set();
  void set_default(std::shared_ptr<OpenModel> model);
  // Null until it is set.
  [[nodiscard]] std::shared_ptr<OpenModel> default_model() const;

  // The library's model of that name, or else the default. A RequestError if it cannot be opened.
  [[nodiscard]] std::shared_ptr<OpenModel> find(std::string_view name);
  // The default model, and then the library's others, as far as Strata can run them.
  [[nodiscard]] std::vector<ModelListing> list() const;

  // Call these two on the decode thread. The first follows a change of the settings that size the context.
  void unsettle_contexts();
  // The next request for this model opens its file anew.
  void forget(const OpenModel& model);

 private:
  [[nodiscard]] settings::Library library() const;
  [[nodiscard]] std::shared_ptr<OpenModel> if_open(const std::filesystem::path& path) const;
  std::shared_ptr<OpenModel> open(const std::filesystem::path& path, const settings::Library& library);
  [[nodiscard]] bool is_model_at_start(const gguf::Files& files, const settings::Library& library) const;
  [[nodiscard]] int expected_context(int trained_context) const;

  const settings::LiveSettings& settings_;
  std::mutex opening_;  // Two requests for one model must get the same object.
  mutable std::mutex mutex_;
  std::shared_ptr<OpenModel> default_;
  std::map<std::filesystem::path, std::weak_ptr<OpenModel>> open_;
};

}  // namespace strata::serve
