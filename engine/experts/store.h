// Every routed expert, in RAM. Each is one contiguous piece in GGUF's own layout, so that a worker
// streams through it and the GPU fetches it with one copy. Never changes once it is read.
#pragma once

#include <vector>

#include "engine/model/model.h"

namespace strata {

class ExpertStore {
 public:
  // Takes Model::expert_bytes() of RAM.
  ExpertStore(const Model& model, const WeightReader& reader);

  [[nodiscard]] const ExpertLayout& layout(int layer) const { return layers_[layer].layout; }

  // A layer's experts follow each other, ExpertLayout::bytes apart.
  [[nodiscard]] const uint8_t* start(int layer, int expert) const {
    return layers_[layer].start + static_cast<size_t>(expert) * layout(layer).bytes;
  }

  [[nodiscard]] Expert expert(int layer, int expert) const { return layout(layer).at(start(layer, expert)); }

 private:
  struct StoredLayer {
    ExpertLayout layout;
    uint8_t* start;
  };

  HostMemory memory_;
  std::vector<StoredLayer> layers_;
};

}  // namespace strata
