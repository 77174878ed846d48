#include "engine/settings/live_settings.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/settings/lookup.h"
#include "engine/settings/table.h"

namespace strata::settings {
namespace {

constexpr std::string_view kRunTimeFile = "settings.json";

// Returns the name as the table spells it. An Error unless the setting can change at run time.
std::string live_name(std::string_view name) {
  const Setting& setting = setting_named(name);
  if (!setting.live) {
    throw Error("{0} needs a restart; give stratad --{0}, or put it in the configuration file", setting.name);
  }
  return std::string(setting.name);
}

std::string checked_name(const std::string& name, const std::string& value) {
  std::string known = live_name(name);
  Settings trial;
  assign(trial, {known, value});
  return known;
}

SettingValues changed(SettingValues values, const SettingsChange& change) {
  if (change.reset_all) values.clear();
  for (const std::string& name : change.reset) values.erase(live_name(name));
  for (const auto& [name, value] : change.set) values[checked_name(name, value)] = value;
  return values;
}

// A value that this version rejects is skipped with a warning, and the others are still used.
SettingValues read_values(const std::filesystem::path& file) {
  SettingValues stored;
  read_state_file(file, [&](const json::Value& state) {
    SettingValues whole;
    for (const auto& [name, value] : state["settings"].members()) whole.emplace(name, value.text());
    stored = std::move(whole);
  });
  SettingValues usable;
  for (const auto& [name, value] : stored) {
    try {
      usable[checked_name(name, value)] = value;
    } catch (const Error& error) {
      log::warning("a value in {} is ignored: {}", file.native(), error.what());
    }
  }
  return usable;
}

void write_values(json::Writer& out, const SettingValues& values) {
  out.key("settings").begin_object();
  for (const auto& [name, value] : values) out.field(name, value);
  out.end();
}

}  // namespace

void check_change(const SettingsChange& change) { changed({}, change); }

bool needs_reload(const Settings& before, const Settings& after) {
  return std::ranges::any_of(setting_table(), [&](const Setting& setting) {
    return setting.reloads && before.value(setting.name) != after.value(setting.name);
  });
}

SettingValues stored_run_time_values(const std::filesystem::path& state_dir) {
  const std::filesystem::path file = state_dir / kRunTimeFile;
  return ::access(file.c_str(), R_OK) == 0 ? read_values(file) : SettingValues();  // It may be the service's.
}

LiveSettings::LiveSettings(Settings at_start)
    : at_start_(std::move(at_start)),
      given_(at_start_),
      lock_(at_start_.state_dir),
      run_time_file_(at_start_.state_dir / kRunTimeFile) {
  try {
    knows_stored_ = lock_.take();
  } catch (const Error& error) {
    log::warning("no change can be stored, since {}", error.what());
  }
  run_time_ = read_values(run_time_file_);
  for (const Assignment& given : at_start_.values) {
    const auto stored = run_time_.find(given.name);
    if (stored == run_time_.end() || given.origin == Origin::built_in) continue;
    log::warning("{0} is {1}, as set at run time, and not {2} ({3}); `stratactl reset {0}` undoes that",
                 given.name, stored->second, given.value, given.place);
  }
  resolve();
}

Settings LiveSettings::current() const {
  const std::lock_guard lock(mutex_);
  return current_;
}

void LiveSettings::change(const SettingsChange& change) {
  if (changed(run_time_, change).empty() && run_time_.empty()) return;
  claim_folder();
  // Another daemon may have held the lock until now and stored values, which this write must not lose.
  const SettingValues stored = knows_stored_ ? run_time_ : read_values(run_time_file_);
  SettingValues values = changed(stored, change);
  write_state_file(run_time_file_, [&](json::Writer& out) { write_values(out, values); });
  if (stored != run_time_)
    log::warning("taking on the values that another daemon left in {}", run_time_file_.native());
  knows_stored_ = true;
  run_time_ = std::move(values);
  resolve();
}

Reloaded LiveSettings::reload(const Settings& fresh) {
  Reloaded reloaded;
  for (const Setting& setting : setting_table()) {
    const std::string name(setting.name);
    const bool applies = setting.live && !setting.reloads;
    if (fresh.value(name) != given_.value(name)) {
      (!applies                   ? reloaded.need_restart
       : run_time_.contains(name) ? reloaded.overridden
                                  : reloaded.applied)
          .push_back(name);
    }
    if (applies) assign(given_, {name, fresh.value(name), fresh.origin(name)});
  }
  resolve();
  return reloaded;
}

void LiveSettings::undo_reloading_settings(const SettingValues& before) {
  SettingsChange undo;
  for (const Setting& setting : setting_table()) {
    if (!setting.reloads) continue;
    const std::string name(setting.name);
    if (const auto stored = before.find(name); stored != before.end()) {
      undo.set.insert(*stored);
    } else {
      undo.reset.push_back(name);
    }
  }
  change(undo);
}

bool LiveSettings::ignore_stored_reloading_settings() {
  const size_t ignored =
      std::erase_if(run_time_, [](const auto& entry) { return setting_named(entry.first).reloads; });
  resolve();
  return ignored > 0;
}

void LiveSettings::claim_folder() { lock_.make_and_take(); }

void LiveSettings::read_calibration(std::filesystem::path file, std::string subject) {
  calibration_file_ = std::move(file);
  calibration_subject_ = std::move(subject);
  calibration_ = read_values(calibration_file_);
  std::erase_if(calibration_, [](const auto& entry) { return setting_named(entry.first).changes_bits; });
  resolve();
}

void LiveSettings::store_calibration(SettingValues values) {
  claim_folder();
  write_state_file(calibration_file_,
                   [&](json::Writer& out) { write_values(out.field("for", calibration_subject_), values); });
  calibration_ = std::move(values);
  resolve();
}

void LiveSettings::resolve() {
  Settings settings = given_;
  for (const auto& [name, value] : calibration_) {
    if (settings.origin(name) < Origin::calibration) assign(settings, {name, value, Origin::calibration});
  }
  for (const auto& [name, value] : run_time_) assign(settings, {name, value, Origin::run_time});
  const std::lock_guard lock(mutex_);
  current_ = std::move(settings);
}

}  // namespace strata::settings
