// The settings in force. They come in three layers: calibration's values, overridden by those that the daemon
// was started with, overridden by those set at run time. The first and the last are kept in state files, and
// a change is stored before it takes effect.
//
// Any thread may call at_start() and current(). The others may wait for the disk, and are for one thread at a
// time.
#pragma once

#include <filesystem>
#include <mutex>
#include <string>
#include <vector>

#include "engine/settings/settings.h"
#include "engine/settings/state_file.h"

namespace strata::settings {

struct SettingsChange {
  SettingValues set;
  std::vector<std::string> reset;
  bool reset_all = false;
};

// The names of the settings that a reload has found changed, grouped by the effect.
struct Reloaded {
  std::vector<std::string> applied;
  std::vector<std::string> overridden;  // by a run-time value
  std::vector<std::string> need_restart;
};

// Throws an Error with the nearest name or the valid range, or for a setting that needs a restart.
void check_change(const SettingsChange& change);

// Whether going from one to the other takes a new load of the model.
bool needs_reload(const Settings& before, const Settings& after);

// The run-time values that a daemon with this state folder would start with.
SettingValues stored_run_time_values(const std::filesystem::path& state_dir);

class LiveSettings {
 public:
  // Reads the run-time values, and logs each that overrides a flag, a variable or the file.
  explicit LiveSettings(Settings at_start);

  [[nodiscard]] const Settings& at_start() const { return at_start_; }
  [[nodiscard]] Settings current() const;

  // Makes the whole change, or throws an Error and makes none of it.
  void change(const SettingsChange& change);
  // Takes the live settings of `fresh` in the place of those that the daemon started with, but for those that
  // would reload the model.
  Reloaded reload(const Settings& fresh);

  [[nodiscard]] const SettingValues& run_time_values() const { return run_time_; }
  // Gives the settings that reload the model the run-time values that they had before a load failed.
  void undo_reloading_settings(const SettingValues& before);
  // Sets their run-time values aside, without a write. False if there are none.
  bool ignore_stored_reloading_settings();

  // Call it before any write to the state folder. An Error if another daemon has locked that folder.
  void claim_folder();

  // `subject` tells a reader of the file which hardware and model it is for.
  void read_calibration(std::filesystem::path file, std::string subject);
  // Call these two after read_calibration(). Storing replaces all the calibrated values.
  [[nodiscard]] const std::filesystem::path& calibration_file() const { return calibration_file_; }
  void store_calibration(SettingValues values);

 private:
  void resolve();

  const Settings at_start_;
  Settings given_;  // at_start_, with the live settings as they were last reloaded
  StateDirLock lock_;
  const std::filesystem::path run_time_file_;
  std::filesystem::path calibration_file_;
  std::string calibration_subject_;
  SettingValues run_time_;
  bool knows_stored_ = false;  // No other daemon can have written the file since run_time_ was read.
  SettingValues calibration_;

  mutable std::mutex mutex_;
  Settings current_;
};

}  // namespace strata::settings
