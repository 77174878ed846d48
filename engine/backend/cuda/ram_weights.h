// The weights that stay in RAM, once for all the cards: the embeddings and the vision tower.
#pragma once

#include "engine/backend/cuda/runtime.h"
#include "engine/model/model.h"
#include "engine/model/vision/tower.h"

namespace strata::cuda {

struct RamWeights {
  RamWeights(const model::Model& model, std::shared_ptr<const model::Tower> vision,
             const model::LoadContext& load);

  // Call it after the experts are pinned, since they have the first claim to what the driver pins. If it
  // fails, the tower's copies only take longer.
  void pin_tower();

  HostMemory embedding_memory;
  Matrix embedding;
  Matrix draft_embedding;
  std::shared_ptr<const model::Tower> tower;  // null without one
  HostMemory tower_memory;
  Pinning tower_pinning;
};

}  // namespace strata::cuda
