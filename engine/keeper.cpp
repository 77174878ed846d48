#include "engine/keeper.h"

#include <malloc.h>

#include <utility>

#include "engine/base/log.h"
#include "engine/live/records.h"
#include "engine/model/shape.h"
#include "engine/platform/threads.h"

namespace strata {
namespace {

auto prefill_of(const Settings& settings) {
  return std::pair(settings.backend.prefill_chunk, settings.backend.pf_fused);
}

}  // namespace

Workplace::Workplace(std::unique_ptr<Backend> opened, const ServedModel& model, Commons& commons,
                     std::filesystem::path profile_file)
    : settings(commons.settings),
      backend(std::move(opened)),
      lexicon(model.tokenizer, model.vocabulary),
      prompts(*backend),
      steward(*backend, prompts, commons.settings, commons.scribe, std::move(profile_file)),
      scheduler(*backend, lexicon, prompts, commons.queue, commons.board,
                [this](BackendStatus& status) { steward.review(status); }) {
  apply_prefill();
  apply_placement();
}

void Workplace::apply_placement() {
  steward.apply_placement();
  scheduler.set_drafts(settings.current().drafts);
  scheduler.publish_backend();
}

bool Workplace::prefill_changed() const { return prefill_of(settings.current()) != applied_prefill; }

void Workplace::apply_prefill() {
  applied_prefill = prefill_of(settings.current());
  steward.apply_prefill();
  scheduler.publish_backend();
}

Keeper::Keeper(Commons& commons, BackendOpener open, std::function<void()> changed)
    : commons_(commons), open_(std::move(open)), changed_(std::move(changed)) {}

void Keeper::load(const std::stop_token& stop) {
  const Clock::time_point start = Clock::now();
  place_this_thread(Role::housekeeping, commons_.cpus.housekeeping);
  const Settings& settings = commons_.settings.at_start();
  const gguf::Files& files = files_.emplace(settings.model);
  draft_files_ = open_draft_files(settings.backend.draft_model);
  model_ = std::make_unique<ServedModel>(describe(files));
  reads_ngrams_ = read_shape(files).ngrams.heads() > 0;
  const std::string key = model_key(model_->name, files);
  profile_file_ = profile_file(settings.state_dir, key);
  profile_ = read_profile(profile_file_);

  std::unique_ptr<Backend> backend = open(options(), stop);
  model_->context = backend->context();
  const std::string hardware = describe_hardware(backend->status());
  commons_.settings.read_calibration(calibration_file(settings.state_dir, key, hardware),
                                     fmt::format("{} on {}", model_->name, hardware));
  settle(std::move(backend), start);
}

void Keeper::load_again(const std::stop_token& stop) {
  const Clock::time_point start = Clock::now();
  enter(Phase::loading);
  reopen_files();

  // Clients have been told the context, and a GPU that is busy now is no reason to move to the CPU.
  BackendOptions same = options();
  same.context = model_->context;
  if (on_gpu_) same.device.kind = DeviceChoice::Kind::cuda;
  try {
    settle(open(same, stop), start);
  } catch (const DeviceFault&) {
    throw;
  } catch (const std::exception& error) {
    stay_unloaded(RequestError::Kind::unavailable, error);
  }
  log::info("loaded the model again in {:.1f} s", status().load_seconds.value_or(0));
}

void Keeper::unload() {
  enter(Phase::unloading);
  place_this_thread(Role::housekeeping, commons_.cpus.housekeeping);
  workplace_->steward.save_profile();
  profile_ = workplace_->backend->use_profile();
  workplace_.reset();
  ::malloc_trim(0);
  commons_.board.update([](Activity& activity) {
    activity.backend.ram.clear();
    activity.backend.vram.clear();
    activity.backend.resident_experts = 0;
    activity.prompt_cache = {.limit_bytes = activity.prompt_cache.limit_bytes};
  });
  enter(Phase::unloaded);
}

bool Keeper::stale() const {
  if (!workplace_) return false;
  if (draft_files_ && draft_files_->was_mapped() && draft_files_->rewritten()) return true;
  return (reads_ngrams_ || files_->was_mapped()) && files_->rewritten();
}

LoadStatus Keeper::status() const {
  const std::lock_guard lock(mutex_);
  return status_;
}

void Keeper::reopen_files() {
  if (files_->rewritten()) files_ = reopen(*files_);
  if (draft_files_ && draft_files_->rewritten())
    draft_files_ = std::make_shared<const gguf::Files>(reopen(*draft_files_));
}

gguf::Files Keeper::reopen(const gguf::Files& old) {
  std::optional<gguf::Files> files;
  try {
    files.emplace(old.path());
  } catch (const Error& error) {
    stay_unloaded(RequestError::Kind::internal, error);
  }
  // The waiting requests were tokenised for the old one.
  if (!files->same_headers(old)) {
    throw Error("{} has been overwritten with another model, which takes a restart", old.path().native());
  }
  return std::move(*files);
}

BackendOptions Keeper::options() const {
  // Memory is planned for the chunk that was given at start-up, so that a stored one can never prevent a
  // start.
  BackendOptions options = commons_.settings.current().backend;
  options.prefill_chunk = commons_.settings.at_start().backend.prefill_chunk;
  options.use_profile = profile_;
  options.draft_files = draft_files_;
  return options;
}

// The thread has the housekeeping mask here, which every thread that the back end starts inherits, CUDA's
// included.
std::unique_ptr<Backend> Keeper::open(const BackendOptions& options, const std::stop_token& stop) {
  return open_(*files_, options, commons_.cpus, [&](uint64_t more_bytes, uint64_t total_bytes) {
    if (stop.stop_requested()) throw Error("loading was stopped");
    const std::lock_guard lock(mutex_);
    status_.loaded_bytes += more_bytes;
    status_.total_bytes = total_bytes;
  });
}

void Keeper::settle(std::unique_ptr<Backend> backend, Clock::time_point start) {
  on_gpu_ = backend->status().device != "cpu";
  workplace_ = std::make_unique<Workplace>(std::move(backend), *model_, commons_, profile_file_);
  place_this_thread(Role::decode, {commons_.cpus.decode});
  {
    const std::lock_guard lock(mutex_);
    status_.model = model_.get();
    status_.load_seconds = std::chrono::duration<double>(Clock::now() - start).count();
  }
  enter(Phase::loaded);
}

void Keeper::stay_unloaded(RequestError::Kind kind, const std::exception& cause) {
  const std::string message = fmt::format("the model cannot be loaded again: {}", cause.what());
  log::warning("{}", message);
  commons_.board.update([&](Activity& activity) { activity.backend.notes = {message}; });
  enter(Phase::unloaded);
  throw RequestError(kind, message);
}

void Keeper::enter(Phase phase) {
  {
    const std::lock_guard lock(mutex_);
    status_.phase = phase;
    if (phase == Phase::loading) status_.loaded_bytes = 0;
  }
  changed_();
}

}  // namespace strata
