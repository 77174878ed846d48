// The memory of a decode step, on the GPU and in mapped RAM.
#pragma once

#include "engine/backend/cuda/activations.h"
#include "engine/backend/cuda/device_model.h"
#include "engine/backend/expert_cache/slabs.h"
#include "kernels/cuda/matmul.h"
#include "kernels/cuda/routing.h"

namespace strata::cuda {

// These two exist on both sides, and a kernel copies them across: one at the start, the other at the end.
struct StepInputs {
  StepInputs(Arena& arena, const backend::ExpertSizes& sizes);

  struct Header {
    RowInfo rows[2 * kMaxWindow];
    LinkShare link;
    int edit_count;
    RowRange unlikely_tokens;  // for the draft layer
  } * header;
  SpareSlots* spares;  // by size class
  size_t bytes;
};

struct StepOutputs {
  StepOutputs(Arena& arena, const model::Shape& shape);

  struct Header {
    // See HostWait. The mark is 1 more than the number of the whole model's layers whose mixers had run.
    uint32_t stalled;
    uint64_t ngram_wait_ns;
  } * header;
  LayerTimes* times;             // by layer
  RoutedChoice* routed_choices;  // [layers][the window's rows][used]
};

struct DeviceBuffers {
  DeviceBuffers(Arena& arena, const model::Shape& shape, const backend::ExpertSizes& sizes, int context);

  StepInputs inputs;
  StepOutputs outputs;
  JobList* jobs;
  Activations activations;
  // By layer. A step that runs again cannot compute these anew, since the states have moved on.
  std::vector<Operand> deltanet_outputs;
};

struct HostBuffers {
  HostBuffers(Arena& arena, const DeviceModel& model, const backend::ExpertSizes& sizes);

  StepInputs inputs;
  StepOutputs outputs;
  TableEdit* edits;
  TokenRows tokens;
  uint32_t* ngrams_read;  // 1 once `tokens` has them
  MailboxView mail;
  float* residual;  // for the next card
};

}  // namespace strata::cuda
