// Every routed expert, where the CPU can read it, in GGUF's own layout. Never changes once it is made.
//
// In RAM each expert is one contiguous piece, so that a worker streams through it. Where RAM is short the
// experts stay in the mapped file instead, and the kernel caches what it can.
#pragma once

#include <optional>
#include <vector>

#include "engine/backend/workers/expert_runner.h"
#include "engine/model/model.h"

namespace strata::cpu {

class ExpertStore {
 public:
  enum class Home { ram, file };

  // In RAM it takes Model::expert_bytes().
  ExpertStore(const model::Model& model, const model::LoadContext& load, Home home = Home::ram);

  [[nodiscard]] Home home() const { return mappings_.empty() ? Home::ram : Home::file; }
  // A task without rows.
  [[nodiscard]] backend::ExpertTask task(int layer, int expert) const;

 private:
  struct StoredLayer {
    Expert first;
    uint64_t gate_stride;  // from one expert's matrix to the next one's
    uint64_t up_stride;
    uint64_t down_stride;
    ExpertBiases first_biases;
    uint64_t inner_bias_stride;  // likewise, in floats
    uint64_t down_bias_stride;
    uint64_t down_row_stride = 0;  // see ExpertTask
  };

  void read(const model::Model& model, const model::LoadContext& load);
  void map(const model::Model& model);

  HostMemory memory_;
  std::vector<gguf::Mapping> mappings_;
  std::vector<StoredLayer> layers_;
};

// Why the experts must stay in the file when the rest of the model takes `other_bytes` of RAM, or nothing.
std::optional<std::string> reason_to_map_experts(const model::Model& model, uint64_t other_bytes,
                                                 uint64_t available_bytes);

}  // namespace strata::cpu
