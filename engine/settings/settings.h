// The daemon's settings, gathered from flags, variables and the configuration file.
//
//   if (const auto text = help_or_version(arguments)) return print(*text);
//   const Settings settings = load_settings(arguments);
//
// table.h has the one row that defines each setting.
#pragma once

#include <chrono>
#include <filesystem>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "engine/backend/options.h"
#include "engine/settings/locations.h"

namespace strata::settings {

// Where a value came from. A later origin overrides an earlier one.
enum class Origin { built_in, calibration, file, variable, flag, run_time };

// "default", "flag", "run time".
std::string_view origin_name(Origin origin);

// One setting's value as it was written.
struct Assignment {
  std::string name;  // As in the table.
  std::string value;
  Origin origin = Origin::built_in;
  std::string place;  // For messages: "--context", "STRATA_CONTEXT", "strata.toml, line 3".
};

// Values as they were written, by name.
using SettingValues = std::map<std::string, std::string>;

// What a request gets where it is silent. Whatever is absent here is left to the model.
struct RequestDefaults {
  std::map<std::string, double> sampling;  // By the request's name for each, such as "top_p".
  std::optional<bool> thinking;
  std::optional<std::string> reasoning_effort;
  std::optional<int> thinking_budget;
};

struct Settings {
  std::filesystem::path model;  // Or its name in the library.
  std::filesystem::path models_dir;
  std::filesystem::path chat_template;               // Empty for the model's own.
  std::optional<std::filesystem::path> mmproj = "";  // Empty for one that was pulled, and absent if off.
  std::filesystem::path socket;
  std::filesystem::path config;  // Empty if no file was read.
  std::filesystem::path state_dir;
  std::string listen;  // HOST:PORT as it was written, with a port from 0 to 65535. Empty if off.
  std::filesystem::path api_key_file;        // Empty if none is set.
  std::vector<std::string> allowed_origins;  // In lower case. Each may end in "*".
  RequestDefaults requests;
  backend::BackendOptions backend;
  backend::DraftLimits drafts;
  std::optional<uint64_t> ram_budget_bytes;    // Empty for auto.
  std::optional<uint64_t> prompt_cache_bytes;  // Empty for auto.
  uint64_t prompt_cache_disk_bytes = 0;
  std::chrono::milliseconds idle_unload{};  // 0 is never.
  std::chrono::milliseconds drain{};

  // The value in force for each row of the table, in the table's order.
  std::vector<Assignment> values;

  [[nodiscard]] Origin origin(std::string_view name) const;
  // As it was written. Empty for a setting that is not set and has no default.
  [[nodiscard]] std::string value(std::string_view name) const;
};

// `arguments` is argv without the program's name. An unknown name, a bad value, a bad file and a
// missing model are Errors.
Settings load_settings(std::span<const char* const> arguments,
                       const Environment& environment = Environment::of_this_process());

// For a client: the models-dir that a daemon would take if it were started here without flags.
std::filesystem::path find_models_dir(const Environment& environment = Environment::of_this_process());

// What to print instead of running, if the arguments have --help, -h or --version.
std::optional<std::string> help_or_version(std::span<const char* const> arguments);

// "0.1.0".
std::string_view version();

}  // namespace strata::settings
