#include "engine/serve/model_loader.h"

#include <malloc.h>

#include <utility>

#include "engine/base/log.h"
#include "engine/base/platform/memory.h"
#include "engine/base/platform/threads.h"
#include "engine/model/vision/tower.h"
#include "engine/serve/loaded_model.h"
#include "engine/settings/model_records.h"

namespace strata::serve {

ModelLoader::ModelLoader(EngineShared& shared, ModelCatalog& catalog, BackendOpener open,
                         std::function<void()> changed)
    : shared_(shared), catalog_(catalog), open_(std::move(open)), changed_(std::move(changed)) {}

ModelLoader::~ModelLoader() = default;

void ModelLoader::load_first(const std::stop_token& stop) {
  place_this_thread(ThreadRole::housekeeping, shared_.cpus.housekeeping);
  catalog_.set_default(nullptr);
  catalog_.set_default(catalog_.open_as_set());
  load_weights(catalog_.default_model(), stop);
}

void ModelLoader::load(const std::shared_ptr<OpenModel>& model, const std::stop_token& stop) {
  unload();
  set_phase(Phase::loading, model);
  reopen_files(*model);
  try {
    load_weights(model, stop);
  } catch (const DeviceFault&) {
    throw;
  } catch (const std::exception& error) {
    stay_unloaded(RequestError::Kind::unavailable, *model, error);
  }
  log::info("loaded {} in {:.1f} s", model->name, status().load_seconds.value_or(0));
}

void ModelLoader::unload() {
  if (!loaded_) return;
  set_phase(Phase::unloading, model_);
  place_this_thread(ThreadRole::housekeeping, shared_.cpus.housekeeping);
  loaded_->save_profile();
  loaded_->prompts().save_to_disk();
  profiles_[model_->state_key] = loaded_->backend().use_profile();
  read_calibration(*catalog_.default_model(),
                   loaded_->backend().status());  // The status is about to name that one.
  loaded_.reset();
  model_.reset();
  shared_.queue.serve_model(nullptr);
  ::malloc_trim(0);
  shared_.activity.update([](Activity& activity) {
    activity.backend.ram.clear();
    activity.backend.vram.clear();
    activity.backend.resident_experts = 0;
    for (backend::CardStatus& card : activity.backend.cards) {
      card.vram.clear();
      card.resident_experts = 0;
    }
    activity.backend.disk_experts = activity.backend.experts;
    activity.prompt_cache = {.limit_bytes = activity.prompt_cache.limit_bytes};
  });
  set_phase(Phase::unloaded, catalog_.default_model());
}

bool ModelLoader::stale() const {
  if (!loaded_) return false;
  const bool reads_experts = loaded_->backend().reads_experts_from_file();
  if (reads_experts && model_->draft_files && model_->draft_files->rewritten()) return true;
  return (model_->reads_ngrams || reads_experts) && model_->files.rewritten();
}

LoadStatus ModelLoader::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void ModelLoader::reopen_files(OpenModel& model) {
  if (model.files.rewritten()) model.files = reopen(model, model.files);
  if (model.draft_files && model.draft_files->rewritten())
    model.draft_files = std::make_shared<const gguf::Files>(reopen(model, *model.draft_files));
  if (model.tower && model.tower->files().rewritten())
    model.tower = std::make_shared<const model::Tower>(reopen(model, model.tower->files()), model.files);
}

gguf::Files ModelLoader::reopen(const OpenModel& model, const gguf::Files& old) {
  std::optional<gguf::Files> files;
  try {
    files.emplace(old.path());
  } catch (const Error& error) {
    stay_unloaded(RequestError::Kind::internal, model, error);
  }
  if (files->same_headers(old)) return std::move(*files);

  // The waiting requests were tokenised for the old model.
  if (&model == catalog_.default_model().get())
    throw Error("{} has been overwritten with another model, which takes a restart", old.path().native());
  catalog_.forget(model);
  stay_unloaded(RequestError::Kind::unavailable, model,
                Error("{} has been overwritten with another model; try again", old.path().native()));
}

// The calling thread has the housekeeping mask at first. Every thread that the back end or CUDA starts
// inherits that mask.
void ModelLoader::load_weights(const std::shared_ptr<OpenModel>& model, const std::stop_token& stop) {
  const Clock::time_point start = Clock::now();
  const settings::Settings settings = shared_.settings.current();
  const backend::RamBudget ram_budget =
      backend::plan_ram_budget(settings.ram_budget_bytes, settings.prompt_cache_bytes, available_ram_bytes());
  if (!ram_budget.note.empty()) log::warning("{}", ram_budget.note);
  backend::BackendOptions options = options_for(*model);
  options.ram_bytes = ram_budget.backend_bytes();
  auto backend = open_(model->files, options, shared_.cpus, [&](uint64_t more_bytes, uint64_t total_bytes) {
    if (stop.stop_requested()) throw Error("loading was stopped");
    const std::lock_guard lock(mutex_);
    status_.loaded_bytes += more_bytes;
    status_.total_bytes = total_bytes;
  });

  model->context = backend->context();
  model->context_is_settled = true;
  on_gpu_ = backend->status().has_gpu();
  read_calibration(*model, backend->status());
  loaded_ = std::make_unique<LoadedModel>(std::move(backend), model->tokenizer, model->vocabulary, shared_,
                                          settings::profile_file(settings.state_dir, model->state_key),
                                          model->chat_format.traits().syntax, ram_budget,
                                          [this] { return !stale(); });
  open_disk_cache(*model, options.kv);
  model_ = model;
  shared_.queue.serve_model(model);
  place_this_thread(ThreadRole::decode, {shared_.cpus.decode});
  {
    const std::lock_guard lock(mutex_);
    status_.load_seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }
  set_phase(Phase::loaded, model);
}

backend::BackendOptions ModelLoader::options_for(const OpenModel& model) {
  const settings::Settings& at_start = shared_.settings.at_start();
  backend::BackendOptions options = shared_.settings.current().backend;
  // Memory is planned for the prefill-chunk that was given at start-up, so that a stored value can never
  // prevent a start.
  options.prefill_chunk = at_start.backend.prefill_chunk;
  // The context stays the same, since clients have been told it. So does the device: if the GPU is busy now,
  // the load fails and does not fall back to the CPU.
  if (model.context_is_settled) options.context = model.context;
  if (on_gpu_) options.device.kind = backend::DeviceChoice::Kind::cuda;
  options.yarn_factor = model.yarn_factor;
  options.tower = model.tower;
  options.draft_files = model.draft_files;
  options.draft_model = model.draft_files ? model.draft_files->path() : std::filesystem::path();
  if (!profiles_.contains(model.state_key))
    profiles_[model.state_key] =
        settings::read_profile(settings::profile_file(at_start.state_dir, model.state_key));
  options.use_profile = profiles_[model.state_key];
  return options;
}

void ModelLoader::open_disk_cache(const OpenModel& model, backend::KvFormat kv) {
  const settings::Settings& at_start = shared_.settings.at_start();
  if (at_start.prompt_cache_disk_bytes == 0) return;
  if (const auto failure =
          failure_of([&] { shared_.disk.submit([&] { shared_.settings.claim_folder(); }).get(); }))
    return log::warning("the prompt cache cannot use the disk: {}", *failure);
  const backend::BackendStatus backend = loaded_->backend().status();
  std::string identity = fmt::format(
      "{} {}; draft layer {} {}; kv {}; yarn {}; {} {}", model.state_key, settings::file_stamps(model.files),
      loaded_->backend().can_draft(), model.draft_files ? settings::file_stamps(*model.draft_files) : "",
      static_cast<int>(kv), model.yarn_factor.value_or(0), backend.device(), backend.device_name);
  for (const backend::CardStatus& card : backend.cards) identity += fmt::format("; {} layers", card.layers);
  if (model.tower) identity += "; tower " + settings::file_stamps(model.tower->files());
  loaded_->prompts().open_disk_cache(
      {at_start.state_dir / "prompts", at_start.prompt_cache_disk_bytes, identity, shared_.cpus.allowed});
  loaded_->apply_settings();  // It publishes the status.
}

void ModelLoader::read_calibration(const OpenModel& model, const backend::BackendStatus& backend) {
  if (std::exchange(calibrated_key_, model.state_key) == model.state_key) return;
  const std::string hardware = settings::describe_hardware(backend);
  const auto read = [&] {
    shared_.settings.read_calibration(
        settings::calibration_file(shared_.settings.at_start().state_dir, model.state_key, hardware),
        fmt::format("{} on {}", model.name, hardware));
  };
  shared_.disk.submit(read).get();
}

void ModelLoader::stay_unloaded(RequestError::Kind kind, const OpenModel& model,
                                const std::exception& cause) {
  const std::string message = fmt::format("{} cannot be loaded: {}", model.name, cause.what());
  log::warning("{}", message);
  shared_.activity.update([&](Activity& activity) { activity.backend.notes = {message}; });
  set_phase(Phase::unloaded, catalog_.default_model());
  throw RequestError(kind, message);
}

void ModelLoader::set_phase(Phase phase, std::shared_ptr<const ServedModel> model) {
  {
    const std::lock_guard lock(mutex_);
    status_.phase = phase;
    std::swap(status_.model, model);
    if (phase == Phase::loading) status_.loaded_bytes = status_.total_bytes = 0;
  }
  changed_();
}

}  // namespace strata::serve
