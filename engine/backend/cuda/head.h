// The end of the model: the logits of up to a window of rows, and the tokens chosen from them.
#pragma once

#include "engine/backend/backend.h"
#include "engine/backend/cuda/gpu.h"
#include "engine/model/shape.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/sampler.h"
#include "kernels/formats/format.h"

namespace strata::cuda {

class Head {
 public:
  Head(const Gpu& gpu, const model::Shape& shape)
      : gpu_(gpu),
        vocabulary_(shape.vocabulary),
        logit_cap_(shape.scales.logit_cap),
        device_(vocabulary_),
        host_(vocabulary_) {}

  static size_t device_bytes(int vocabulary) { return bytes_of_layout<DeviceSide>(vocabulary); }

  // Takes the rows' readouts. What `enqueue` put on the stream, or in a graph, reads them when it runs.
  void ask(std::span<const backend::Row> rows);
  void enqueue(const Matrix& output, const Operand& input, Rows rows,
               const RowRange* skipped = nullptr) const;
  // Once that has run, fills in the readouts.
  void deliver(std::span<const backend::Row> rows) const;

 private:
  struct DeviceSide {
    DeviceSide(Arena& arena, size_t vocabulary)
        : logits(arena.take<float>(kMaxWindow * vocabulary)),
          scratch{arena.take<float>(kMaxWindow * vocabulary), arena.take<uint64_t>(kMaxWindow * vocabulary)},
          requests(arena.take<SampleRequest>(kMaxWindow)) {}

    float* logits;
    SamplerScratch scratch;
    SampleRequest* requests;
  };

  struct HostSide {
    HostSide(Arena& arena, size_t vocabulary)
        : requests(arena.take<SampleRequest>(kMaxWindow)),
          choices(arena.take<Choice>(kMaxWindow)),
          adjustments(arena.take<Adjustment>(kMaxWindow * vocabulary)),
          allowed(arena.take<uint32_t>(kMaxWindow * ceil_div<size_t>(vocabulary, 32))) {}

    SampleRequest* requests;
    Choice* choices;
    Adjustment* adjustments;
    uint32_t* allowed;
  };

  const Gpu& gpu_;
  size_t vocabulary_;
  float logit_cap_;
  OnDevice<DeviceSide> device_;
  Mapped<HostSide> host_;
};

}  // namespace strata::cuda
