// Gives each card its layers, and divides VRAM and RAM, before anything is loaded.
#pragma once

#include "engine/backend/cuda/gpu.h"
#include "engine/backend/expert_cache/ram_slabs.h"
#include "engine/backend/expert_cache/vram_plan.h"
#include "engine/model/model.h"

namespace strata::cuda {

struct StagePlan {
  model::Model model;  // the card's part
  backend::VramNeeds needs;
  backend::VramPlan vram;
  std::vector<backend::RamSlab> ram;
};

// One for each GPU, or an Error with the figures and a way out.
std::vector<StagePlan> plan_stages(std::span<const Gpu> gpus, const model::Model& model,
                                   const backend::BackendOptions& options);

}  // namespace strata::cuda
