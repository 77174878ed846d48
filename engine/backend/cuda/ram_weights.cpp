#include "engine/backend/cuda/ram_weights.h"

#include "engine/backend/tower_weights.h"

namespace strata::cuda {

RamWeights::RamWeights(const model::Model& model, std::shared_ptr<const model::Tower> vision,
                       const model::LoadContext& load)
    : embedding_memory(model.read_embedding(load)),
      embedding(model.embedding_at(embedding_memory.data())),
      draft_embedding(model.draft_embedding_at(embedding_memory.data())),
      tower(std::move(vision)),
      tower_memory(tower ? backend::read_tower_weights(*tower, load) : HostMemory()) {}

void RamWeights::pin_tower() {
  if (tower &&
      cudaHostRegister(tower_memory.data(), tower_memory.size(), cudaHostRegisterPortable) == cudaSuccess)
    tower_pinning.reset(tower_memory.data());
  cudaGetLastError();
}

}  // namespace strata::cuda
