// Everything that exists only while a model's weights are loaded: the back end, its prompt cache and its
// scheduler. It keeps them in line with the live settings, and saves the experts' use profile.
//
// Owned by the decode thread. It waits for the disk only for saved prompts.
#pragma once

#include <filesystem>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "engine/backend/ram_budget.h"
#include "engine/serve/engine_shared.h"
#include "engine/serve/scheduler/scheduler.h"

namespace strata::serve {

class LoadedModel {
 public:
  // Applies the settings in force. `vocabulary` is the number of logits. The references must outlive it.
  // No request is admitted while `may_admit` says no.
  LoadedModel(std::unique_ptr<backend::Backend> backend, const text::Tokenizer& tokenizer, int vocabulary,
              EngineShared& shared, std::filesystem::path profile_file, const text::ReplySyntax& syntax = {},
              backend::RamBudget ram_budget = {}, std::function<bool()> may_admit = {});

  // Serves until nothing waits, as Scheduler::serve_waiting does.
  bool serve(const std::stop_token& stop);

  // Applies the settings in force, between any two steps. The prefill settings can change logits, so they
  // follow when the prompts under way have been read. All the others take effect at once.
  void apply_settings();

  // Between any two steps: the prompt cache gives up what the requests have borrowed of the RAM budget.
  void make_way_for_requests() { scheduler_.publish_backend(); }

  // Call `use_idle_time` at that deadline, if nothing else is to be done.
  [[nodiscard]] std::optional<Clock::time_point> idle_deadline() const { return prompts_.idle_deadline(); }
  void use_idle_time() { scheduler_.use_idle_time(); }

  // Does nothing if the model has not run since the last call.
  void save_profile();
  // Also refreshes the published status, so that the two agree.
  std::vector<backend::LayerResidency> residency();

  // Between these two calls the caller runs rows of its own on the back end, under any placement, and calls
  // serve() between its steps. Requests are still served with the settings in force. Begin only between
  // requests.
  void begin_trials();
  void end_trials();
  [[nodiscard]] bool in_trials() const { return in_trials_; }
  // Whether a setting has changed since begin_trials().
  [[nodiscard]] bool settings_changed_in_trials() const { return changed_in_trials_; }

  [[nodiscard]] PromptCache& prompts() { return prompts_; }
  [[nodiscard]] backend::Backend& backend() { return *backend_; }
  [[nodiscard]] const text::Tokenizer& tokenizer() const { return token_info_.tokenizer; }
  // When it was loaded, or when its latest requests or trials ended.
  [[nodiscard]] Clock::time_point last_used() const { return last_used_; }

 private:
  void apply_prefill();
  void apply_placement();
  void restore_placement();
  void limit_prompt_cache(std::optional<uint64_t> bytes);
  void follow_requests();
  void log_changes(const settings::Settings& next) const;
  void on_status(backend::BackendStatus& status);

  EngineShared& shared_;
  const std::filesystem::path profile_file_;
  const backend::RamBudget ram_budget_;
  const Scheduler::Admission admission_;
  const std::unique_ptr<backend::Backend> backend_;
  const TokenInfo token_info_;
  PromptCache prompts_;

  std::optional<settings::Settings> applied_;
  std::optional<Scheduler::PrefillSettings> applied_prefill_;
  uint64_t prompt_cache_bytes_ = 0;  // while the requests leave it that much
  std::string prompt_cache_note_;
  bool in_trials_ = false;
  bool changed_in_trials_ = false;
  uint64_t saved_steps_;  // the back end's count of steps when the profile was last saved
  Clock::time_point saved_at_ = Clock::now();
  Clock::time_point last_used_;

  Scheduler scheduler_;  // Last, since its constructor calls on_status().
};

}  // namespace strata::serve
