// The one table of settings. A row yields the flag `--some-name`, the variable STRATA_SOME_NAME, the key
// in the configuration file, the check of its value and its help.
#pragma once

#include <span>
#include <string>
#include <string_view>

#include "engine/settings/settings.h"

namespace strata::settings {

struct Setting {
  std::string_view name;
  std::string_view help;
  std::string_view takes;  // Completes "must be ...".
  std::string_view default_value;
  std::string (*derive_default)(const Environment&) = nullptr;  // Replaces default_value.
  bool is_path = false;
  bool live = false;          // It can take effect without a restart.
  bool reloads = false;       // It is live, but only by loading the model again.
  bool changes_bits = false;  // It can change the logits, so calibration leaves it alone.
  // Returns false, having changed nothing, if `text` is not what the setting takes.
  bool (*store)(Settings& settings, std::string_view text) = nullptr;

  [[nodiscard]] std::string variable() const;
};

std::span<const Setting> setting_table();

// Checks the value and makes it the one in force. An Error that names the valid range if it is bad.
void assign(Settings& settings, const Assignment& assignment);

}  // namespace strata::settings
