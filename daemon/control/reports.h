// The bodies of the control routes that only read. docs/api.md explains every field.
#pragma once

#include <string>

#include "engine/engine.h"

namespace strata::control {

// GET /control/status
std::string status_report(const EngineStatus& status);

// GET /control/threads
std::string threads_report(const CpuPlan& plan);

}  // namespace strata::control
