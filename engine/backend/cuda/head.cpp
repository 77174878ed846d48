#include "engine/backend/cuda/head.h"

#include <algorithm>

#include "kernels/cuda/elementwise.h"

namespace strata::cuda {

void Head::ask(std::span<const backend::Row> rows) {
  const size_t mask_words = ceil_div<size_t>(vocabulary_, 32);
  for (size_t i = 0; i < rows.size(); ++i) {
    const backend::Readout* readout = rows[i].readout;
    host_.requests[i] = {};
    if (readout == nullptr) continue;
    Adjustment* adjustments = host_.adjustments + i * vocabulary_;
    std::ranges::copy(readout->adjustments, adjustments);
    uint32_t* allowed = readout->allowed.empty() ? nullptr : host_.allowed + i * mask_words;
    if (allowed != nullptr) std::ranges::copy(readout->allowed.first(mask_words), allowed);
    host_.requests[i] = {readout->sampler, true, static_cast<int>(readout->adjustments.size()), adjustments,
                         allowed};
  }
}

void Head::enqueue(const Matrix& output, const Operand& input, Rows rows, const RowRange* skipped) const {
  const LaunchContext& launch = gpu_.launch();
  copy_bytes(launch, device_.requests, host_.requests, rows.count * sizeof(SampleRequest));
  const Projection logits{output, device_.logits, output.rows, skipped};
  matvec(launch, {&logits, 1}, input, rows.count);
  if (logit_cap_ > 0) soft_cap(launch, device_.logits, logit_cap_, rows.count * vocabulary_);
  sample(launch, rows, output.rows, device_.logits, device_.requests, device_.scratch, host_.choices);
}

void Head::deliver(std::span<const backend::Row> rows) const {
  for (size_t i = 0; i < rows.size(); ++i) {
    backend::Readout* readout = rows[i].readout;
    if (readout == nullptr) continue;
    readout->choice = host_.choices[i];
    if (readout->logits.empty()) continue;
    check(cudaMemcpyAsync(readout->logits.data(), device_.logits + i * vocabulary_,
                          vocabulary_ * sizeof(float), cudaMemcpyDeviceToHost, gpu_.stream()),
          "copy logits from the GPU");
    finish(gpu_.stream());
  }
}

}  // namespace strata::cuda
