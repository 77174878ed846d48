// The model on a GPU, with the experts that do not fit there served from RAM.
#pragma once

#include <memory>
#include <string>

#include "engine/backend/backend.h"
#include "engine/backend/options.h"
#include "engine/model/model.h"
#include "engine/platform/cpu_plan.h"

namespace strata {

// Why that GPU cannot be used, or nothing. This starts CUDA, so call it under the housekeeping mask.
std::string cuda_obstacle(int ordinal);

// See open_backend. The back end keeps a copy of `model`, whose files must outlive it.
std::unique_ptr<Backend> open_cuda_backend(const Model& model, const BackendOptions& options,
                                           const CpuPlan& cpus, const LoadProgress& progress = {},
                                           uint64_t available_ram = available_ram_bytes());

}  // namespace strata
