// Finds a setting by the name that a user has typed.
#pragma once

#include <string_view>

#include "engine/settings/table.h"

namespace strata::settings {

// Letter case does not matter, and `_` stands for `-`. Null if there is none.
const Setting* find_setting(std::string_view name);

// The setting that a misspelt name most likely means.
const Setting& nearest_setting(std::string_view name);

// As find_setting, but an Error with the nearest name if there is none.
const Setting& setting_named(std::string_view name);

}  // namespace strata::settings
