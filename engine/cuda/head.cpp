#include "engine/cuda/head.h"

#include <algorithm>

#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/product.h"

namespace strata::cuda {

void Head::ask(std::span<const Row> rows) {
  const size_t mask_words = ceil_div<size_t>(vocabulary_, 32);
  for (size_t i = 0; i < rows.size(); ++i) {
    const Readout* readout = rows[i].readout;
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

void Head::enqueue(const Matrix& output, const Operand& input, Rows rows) const {
  const Queue& queue = gpu_.queue();
  copy_bytes(queue, device_.requests, host_.requests, rows.count * sizeof(SampleRequest));
  const Product logits{output, device_.logits};
  multiply_window(queue, {&logits, 1}, input, rows.count);
  sample(queue, rows, output.rows, device_.logits, device_.requests, device_.scratch, host_.choices);
}

void Head::deliver(std::span<const Row> rows) const {
  for (size_t i = 0; i < rows.size(); ++i) {
    Readout* readout = rows[i].readout;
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
