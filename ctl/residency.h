// `stratactl residency`: a heat map of the expert cache, layer by expert.
#pragma once

#include <optional>

#include "ctl/client.h"

namespace strata::ctl {

struct ResidencyOptions {
  std::optional<int> layer;
  bool watch = false;
};

void show_residency(const Client& daemon, const ResidencyOptions& options, bool as_json);

}  // namespace strata::ctl
