#include "engine/serve/loaded_model.h"

#include <algorithm>
#include <utility>

#include "engine/base/log.h"
#include "engine/base/platform/memory.h"
#include "engine/base/units.h"
#include "engine/settings/model_records.h"

namespace strata::serve {
namespace {

constexpr std::chrono::minutes kProfilePeriod{5};

// The limit "auto" of the prompt cache is one in so many bytes of the RAM that is available when it is set.
constexpr uint64_t kAutoPromptCacheDivisor = 4;

// The origins are compared too, since calibration leaves alone what the user has set.
bool same_values(const settings::Settings& one, const settings::Settings& other) {
  return std::ranges::all_of(one.values, [&](const settings::Assignment& given) {
    return given.value == other.value(given.name) && given.origin == other.origin(given.name);
  });
}

}  // namespace

LoadedModel::LoadedModel(std::unique_ptr<backend::Backend> backend, const text::Tokenizer& tokenizer,
                         int vocabulary, EngineShared& shared, std::filesystem::path profile_file,
                         const text::ReplySyntax& syntax, backend::RamBudget ram_budget,
                         std::function<bool()> may_admit)
    : shared_(shared),
      profile_file_(std::move(profile_file)),
      ram_budget_(std::move(ram_budget)),
      admission_{.allowed = std::move(may_admit),
                 .done =
                     [this] {
                       if (in_trials_) restore_placement();
                     }},
      backend_(std::move(backend)),
      token_info_(tokenizer, vocabulary, syntax),
      prompts_(*backend_),
      saved_steps_(backend_->status().step_times.steps),
      scheduler_(*backend_, token_info_, prompts_, shared.queue, shared.activity,
                 [this](backend::BackendStatus& status) { on_status(status); }) {
  apply_settings();
  last_used_ = Clock::now();
}

bool LoadedModel::serve(const std::stop_token& stop) {
  follow_requests();
  const bool served = scheduler_.serve_waiting(stop, admission_);
  if (!served) return false;
  if (in_trials_) prompts_.offload_all();  // The next trial overwrites a sequence.
  last_used_ = Clock::now();
  return true;
}

void LoadedModel::apply_settings() {
  apply_prefill();
  apply_placement();
}

// New requests may have to wait for it, so it is done only for a real change.
void LoadedModel::apply_prefill() {
  const backend::BackendOptions options = shared_.settings.current().backend;
  const Scheduler::PrefillSettings wanted{options.prefill_chunk, options.pf_fused};
  if (std::exchange(applied_prefill_, wanted) != wanted) scheduler_.set_prefill(wanted);
}

// Applies every setting that cannot change a logit.
void LoadedModel::apply_placement() {
  settings::Settings next = shared_.settings.current();
  scheduler_.set_drafts(next.drafts);
  // A reload that changes nothing must not replace the placement that a trial is timing.
  if (!in_trials_ || !same_values(next, *applied_)) {
    log_changes(next);
    changed_in_trials_ = in_trials_;
    // The limit "auto" depends on the RAM that is free at the moment, so it is computed only for a change.
    if (!applied_ || applied_->prompt_cache_bytes != next.prompt_cache_bytes)
      limit_prompt_cache(next.prompt_cache_bytes);
    backend_->set_placement(next.backend.placement);
    applied_ = std::move(next);
  }
  scheduler_.publish_backend();
}

void LoadedModel::restore_placement() {
  backend_->set_placement(shared_.settings.current().backend.placement);
}

void LoadedModel::limit_prompt_cache(std::optional<uint64_t> bytes) {
  uint64_t planned = 0;
  for (const backend::MemoryUse& use : backend_->status().ram) planned += use.bytes;
  const uint64_t in_budget = ram_budget_.left_beside(planned);
  const uint64_t in_machine = prompts_.status().bytes + std::min(available_ram_bytes(), UINT64_MAX / 2);
  const uint64_t most = std::min(in_budget, in_machine);
  prompt_cache_note_.clear();
  if (bytes > most) {
    prompt_cache_note_ = fmt::format(
        "the prompt cache may take {}, not {}, since {}", format_bytes(most), format_bytes(*bytes),
        in_budget < in_machine ? "the RAM budget leaves no more" : "there is no more RAM");
    log::warning("{}", prompt_cache_note_);
  }
  const uint64_t automatic = std::max(in_machine / kAutoPromptCacheDivisor, ram_budget_.prompt_cache_bytes);
  prompt_cache_bytes_ = std::min(most, bytes.value_or(automatic));
  shared_.request_ram->allow_borrowing(in_budget);
  follow_requests();
}

void LoadedModel::follow_requests() {
  prompts_.set_limit(std::min(prompt_cache_bytes_, shared_.request_ram->unborrowed_bytes()));
}

// After a load it logs the values that came from the state folder, since the user did not just give those.
void LoadedModel::log_changes(const settings::Settings& next) const {
  for (const settings::Assignment& now : next.values) {
    const bool changed =
        applied_ ? now.value != applied_->value(now.name)
                 : now.origin == settings::Origin::calibration || now.origin == settings::Origin::run_time;
    if (changed) log::info("{} is {} ({})", now.name, now.value, settings::origin_name(now.origin));
  }
  const backend::BackendStatus status = backend_->status();
  // The CUDA back end logs its own decision about overlap.
  if (!status.has_gpu() && (!applied_ || applied_->value("adapt-overlap") != next.value("adapt-overlap")))
    log::info("swap overlap is off: {}", status.overlap.reason);
}

// The scheduler calls it before it publishes a status. It adds the reasons and notes that the back end cannot
// know, and is also the timer for the prompt cache's limit and for saving the profile.
void LoadedModel::on_status(backend::BackendStatus& status) {
  follow_requests();
  const auto credit_calibration = [&](std::string_view setting, backend::Decision& decision) {
    if (decision.by_setting && applied_ && applied_->origin(setting) == settings::Origin::calibration)
      decision.reason = "by calibration on this machine";
  };
  credit_calibration("adapt-overlap", status.overlap);
  credit_calibration("pf-prefetch-one", status.prefetch_one);
  status.ram_budget_bytes = ram_budget_.bytes;
  for (const std::string& note : {ram_budget_.note, prompt_cache_note_}) {
    if (!note.empty()) status.notes.push_back(note);
  }
  if (!in_trials_ && Clock::now() - saved_at_ >= kProfilePeriod) save_profile();
}

void LoadedModel::save_profile() {
  const uint64_t steps = backend_->status().step_times.steps;
  if (std::exchange(saved_steps_, steps) == steps) return;
  saved_at_ = Clock::now();
  std::vector<float> uses = backend_->use_profile();
  if (uses.empty()) return;
  shared_.disk.post([&settings = shared_.settings, file = profile_file_, uses = std::move(uses)] {
    settings.claim_folder();
    settings::write_profile(file, uses);
  });
}

std::vector<backend::LayerResidency> LoadedModel::residency() {
  scheduler_.publish_backend();
  return backend_->residency();
}

void LoadedModel::begin_trials() {
  save_profile();
  prompts_.offload_all();
  in_trials_ = true;
  changed_in_trials_ = false;
}

void LoadedModel::end_trials() {
  in_trials_ = false;
  prompts_.offload_all();
  last_used_ = Clock::now();
  restore_placement();
  scheduler_.publish_backend();
  saved_steps_ = backend_->status().step_times.steps;  // The trials' steps are no reason to save the profile.
}

}  // namespace strata::serve
