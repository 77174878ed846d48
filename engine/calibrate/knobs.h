// The settings that calibration may turn on this machine, and the values that it tries.
#pragma once

#include <string>
#include <vector>

#include "engine/backend/status.h"
#include "engine/settings/settings.h"

namespace strata {

// What it takes to see a setting's effect.
enum class Workload {
  steps,
  settled_steps,  // after the expert cache has had time to follow
  prompts,
};

struct Knob {
  std::string setting;
  Workload workload = Workload::steps;
  std::string value;                    // in force
  std::vector<std::string> candidates;  // never empty, and without `value`
};

// The cheapest and most rewarding first. `backend` is a status from after some decode steps.
std::vector<Knob> knobs_for(const BackendStatus& backend, const Settings& settings);

}  // namespace strata
