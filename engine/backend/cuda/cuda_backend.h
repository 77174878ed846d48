// The model on one GPU or several, with the experts that do not fit there served from RAM or the disk.
#pragma once

#include <memory>
#include <string>

#include "engine/backend/backend.h"
#include "engine/backend/options.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/model/load_context.h"
#include "engine/model/model.h"

namespace strata::cuda {

// Why one of these GPUs cannot be used, or nothing. This starts CUDA, so call it under the housekeeping mask.
std::string cuda_obstacle(const std::vector<int>& ordinals);

// See open_backend. The back end keeps a copy of `model`, whose files must outlive it.
std::unique_ptr<backend::Backend> open_cuda_backend(const model::Model& model,
                                                    const backend::BackendOptions& options,
                                                    const CpuPlan& cpus,
                                                    const model::LoadProgress& progress = {});

}  // namespace strata::cuda
