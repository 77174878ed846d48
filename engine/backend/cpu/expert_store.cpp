#include "engine/backend/cpu/expert_store.h"

#include <fmt/core.h>

#include "engine/backend/workers/expert_file.h"
#include "engine/base/units.h"

namespace strata::cpu {

ExpertStore::ExpertStore(const model::Model& model, const model::LoadContext& load, Home home) {
  if (home == Home::ram) {
    read(model, load);
  } else {
    map(model);
  }
}

void ExpertStore::read(const model::Model& model, const model::LoadContext& load) {
  memory_ = HostMemory(model.expert_bytes());
  std::vector<backend::ExpertRead> reads;
  uint8_t* next = memory_.data();
  for (const model::ExpertTensors& tensors : model.experts()) {
    const uint64_t stride = tensors.layout.bytes;
    layers_.push_back({tensors.layout.at(next), stride, stride, stride, tensors.layout.biases_at(next),
                       stride / sizeof(float), stride / sizeof(float)});
    for (int expert = 0; expert < model.shape().mixture.experts; ++expert)
      reads.push_back({static_cast<backend::ExpertId>(reads.size()), next + expert * stride});
    next += tensors.stored_bytes;
  }
  backend::ExpertFile(model).load(reads, load);
}

void ExpertStore::map(const model::Model& model) {
  for (const model::ExpertTensors& tensors : model.experts()) {
    const auto start_of = [&](const model::TensorRows& stored) {
      return mappings_.emplace_back(tensors.files->map(*stored.tensor)).data + stored.offset;
    };
    Expert first = tensors.layout.shapes;
    first.gate.data = start_of(tensors.gate);
    first.up.data = start_of(tensors.up);
    first.down.data = start_of(tensors.down);
    const auto bias = [&](size_t index) {
      return tensors.biases.empty() ? nullptr
                                    : reinterpret_cast<const float*>(start_of(tensors.biases[index]));
    };
    layers_.push_back({first,
                       tensors.gate.stride,
                       tensors.up.stride,
                       tensors.down.stride,
                       {bias(0), bias(1), bias(2)},
                       static_cast<uint64_t>(first.gate.rows),
                       static_cast<uint64_t>(first.down.rows),
                       tensors.down_row_stride});
  }
}

backend::ExpertTask ExpertStore::task(int layer, int expert) const {
  const StoredLayer& stored = layers_[layer];
  backend::ExpertTask task{.expert = stored.first, .down_row_stride = stored.down_row_stride};
  task.expert.gate.data += expert * stored.gate_stride;
  task.expert.up.data += expert * stored.up_stride;
  task.expert.down.data += expert * stored.down_stride;
  if (const auto [gate, up, down] = stored.first_biases; gate != nullptr) {
    task.biases = {gate + expert * stored.inner_bias_stride, up + expert * stored.inner_bias_stride,
                   down + expert * stored.down_bias_stride};
  }
  return task;
}

std::optional<std::string> reason_to_map_experts(const model::Model& model, uint64_t other_bytes,
                                                 uint64_t available_bytes) {
  if (model.expert_bytes() + other_bytes <= available_bytes) return std::nullopt;
  return fmt::format(
      "the experts are read from the mapped file, which is slower: holding them needs {} of RAM, and {} is "
      "available; a smaller quantization would fit better",
      format_bytes(model.expert_bytes() + other_bytes), format_bytes(available_bytes));
}

}  // namespace strata::cpu
