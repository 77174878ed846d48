// The bodies of the control routes' answers. docs/control.md explains every field.
#pragma once

#include <optional>
#include <string>

#include "engine/serve/engine.h"

namespace strata::control {

// GET /control/status
std::string status_report(const serve::EngineStatus& status, const std::optional<std::string>& url);

// GET /control/threads
std::string threads_report(const CpuPlan& plan);

// GET /control/settings, and the answer to a change. `notes` are the back end's, which tell of clamped
// values.
std::string settings_report(const settings::Settings& settings, const std::vector<std::string>& notes);

// POST /control/reload
std::string reload_report(const settings::Reloaded& reloaded);

// GET /control/residency
std::string residency_report(const backend::BackendStatus& backend,
                             const std::vector<backend::LayerResidency>& layers);

// The result in the stream of POST /control/calibrate.
std::string calibration_report(const serve::CalibrationResult& result);

}  // namespace strata::control
