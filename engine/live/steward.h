// Looks after the back end between its steps: applies the settings in force, saves the use profile, and
// lends the back end to calibration while no request wants it.
//
// Owned by the decode thread. It never waits for the disk.
#pragma once

#include <filesystem>
#include <optional>
#include <stop_token>

#include "engine/calibrate/calibration.h"
#include "engine/generate/scheduler.h"
#include "engine/live/live_settings.h"
#include "engine/state/scribe.h"

namespace strata {

class Steward {
 public:
  // All must outlive it.
  Steward(Backend& backend, PromptCache& prompts, LiveSettings& settings, Scribe& scribe,
          std::filesystem::path profile_file);

  // The settings that change no bit. Between any two steps.
  void apply_placement();
  // The others. Only between requests.
  void apply_prefill();

  // For the scheduler, whenever it publishes the back end's status. It puts in the reasons and notes that the
  // back end cannot know, and saves the profile now and then.
  void review(BackendStatus& status);
  // Does nothing if the model has not run since the last time.
  void save_profile();

  // Only between requests, and one at a time. `host` needs no clock and no give_way. Requests that arrive are
  // served with the settings in force, and so is everything after, however it ends. An Error if it is
  // interrupted. `stepped` is called for each of its own steps.
  CalibrationResult calibrate(
      Scheduler& scheduler, CalibrationHost host, double budget_seconds, const std::stop_token& cancelled,
      const std::stop_token& stop, const std::function<void()>& stepped = [] {});

 private:
  void limit_prompt_cache(std::optional<uint64_t> bytes);
  void log_changes(const Settings& next) const;

  Backend& backend_;
  PromptCache& prompts_;
  LiveSettings& settings_;
  Scribe& scribe_;
  const std::filesystem::path profile_file_;

  std::optional<Settings> applied_;
  std::string prompt_cache_note_;
  uint64_t applications_ = 0;
  bool calibrating_ = false;
  uint64_t saved_steps_ = 0;
  Clock::time_point saved_at_ = Clock::now();
};

}  // namespace strata
