// `stratactl calibrate`: the daemon measures, and this shows its progress and its table. Hanging up, as
// Ctrl-C does, is what stops it.
#pragma once

#include <optional>

#include "ctl/client.h"

namespace strata::ctl {

struct CalibrateOptions {
  std::optional<int> seconds;
};

// Returns the exit status.
int calibrate(const Client& daemon, const CalibrateOptions& options, bool as_json);

}  // namespace strata::ctl
