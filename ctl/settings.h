// `stratactl get`, `set`, `reset` and `reload`. The daemon checks every name and value.
#pragma once

#include <string>
#include <vector>

#include "ctl/client.h"

namespace strata::ctl {

using Words = std::vector<std::string>;

struct ResetOptions {
  Words names;  // none stands for all
  bool calibration = false;
};

void get_settings(const Client& daemon, const Words& names, bool as_json);
void set_settings(const Client& daemon, const Words& assignments, bool as_json);
void reset_settings(const Client& daemon, const ResetOptions& options, bool as_json);
void reload_settings(const Client& daemon, bool as_json);

}  // namespace strata::ctl
