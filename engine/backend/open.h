// Chooses the back end and brings it up.
#pragma once

#include <memory>

#include "engine/backend/backend.h"
#include "engine/backend/options.h"
#include "engine/gguf/gguf.h"
#include "engine/platform/cpu_plan.h"

namespace strata {

// Null for an empty path. An Error names the setting.
std::shared_ptr<const gguf::Files> open_draft_files(const std::filesystem::path& path);

// Checks the tensors, starts CUDA and its callback worker, plans the memory, loads the weights, warms the
// kernels and starts the pool. `files` must outlive the back end.
//
// Call it on the decode thread while that still has the housekeeping mask: CUDA's threads inherit it.
std::unique_ptr<Backend> open_backend(const gguf::Files& files, const BackendOptions& options,
                                      const CpuPlan& cpus, const LoadProgress& progress);

}  // namespace strata
