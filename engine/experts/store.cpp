#include "engine/experts/store.h"

#include <algorithm>

#include "engine/base/units.h"

namespace strata {

ExpertStore::ExpertStore(const Model& model, const WeightReader& reader)
    : memory_(model.expert_bytes() + kMatrixAlignment) {
  // A job reads a run of one layer's experts, long enough that threads seldom fault on the same huge page.
  constexpr uint64_t kRunBytes = 32 * kMiB;
  struct Run {
    int layer, first, end;
  };

  const int experts = model.shape().mixture.experts;
  std::vector<Run> runs;
  uint8_t* next = memory_.data();
  for (const ExpertTensors& tensors : model.experts()) {
    const auto step = static_cast<int>(ceil_div<uint64_t>(kRunBytes, tensors.layout.bytes));
    for (int first = 0; first < experts; first += step) {
      runs.push_back({static_cast<int>(layers_.size()), first, std::min(first + step, experts)});
    }
    layers_.push_back({tensors.layout, next});
    next += tensors.stored_bytes;
  }

  reader.run(runs.size(), [&](size_t job) {
    const Run run = runs[job];
    const ExpertTensors& tensors = model.experts()[run.layer];
    const ExpertLayout& layout = tensors.layout;
    const auto read = [&](const gguf::Tensor& tensor, size_t offset, size_t bytes) {
      for (size_t expert = run.first; expert < static_cast<size_t>(run.end); ++expert) {
        model.files().read(tensor, expert * bytes,
                           {layers_[run.layer].start + expert * layout.bytes + offset, bytes});
      }
    };
    read(*tensors.gate, 0, layout.shapes.gate.bytes());
    read(*tensors.up, layout.up_offset, layout.shapes.up.bytes());
    read(*tensors.down, layout.down_offset, layout.shapes.down.bytes());
    return uint64_t{layout.bytes} * (run.end - run.first);
  });
}

}  // namespace strata
