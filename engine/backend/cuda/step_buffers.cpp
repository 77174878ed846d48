#include "engine/backend/cuda/step_buffers.h"

namespace strata::cuda {

StepInputs::StepInputs(Arena& arena, const backend::ExpertSizes& sizes) {
  const size_t start = arena.used_bytes();
  header = arena.take<Header>(1);
  spares = arena.take<SpareSlots>(sizes.classes.size());
  bytes = arena.used_bytes() - start;
}

StepOutputs::StepOutputs(Arena& arena, const model::Shape& shape)
    : header(arena.take<Header>(1)),
      times(arena.take<LayerTimes>(shape.all_layer_count())),
      routed_choices(arena.take<RoutedChoice>(static_cast<size_t>(shape.all_layer_count()) * kMaxWindow *
                                              shape.mixture.used)) {}

DeviceBuffers::DeviceBuffers(Arena& arena, const model::Shape& shape, const backend::ExpertSizes& sizes,
                             int context)
    : inputs(arena, sizes),
      outputs(arena, shape),
      jobs(arena.take<JobList>(1)),
      activations(arena, shape, context, kMaxWindow, Activations::Use::window) {
  for (const model::LayerShape& layer : shape.all_layers()) {
    const size_t values = layer.recurrent ? size_t{kMaxWindow} * shape.deltanet.value_width() : 0;
    deltanet_outputs.push_back(
        {.values = arena.take<float>(values), .quantized = take_quantized(arena, values)});
  }
}

HostBuffers::HostBuffers(Arena& arena, const DeviceModel& model, const backend::ExpertSizes& sizes)
    : inputs(arena, sizes),
      outputs(arena, model.shape()),
      edits(arena.take<TableEdit>(size_t{2} * sizes.experts())),
      tokens(arena, model, kMaxWindow),
      ngrams_read(arena.take<uint32_t>(1)) {
  const size_t window_floats = size_t{kMaxWindow} * model.shape().width;
  const int places = expert_places(model.shape());
  mail = {arena.take<Mailbox>(1), arena.take<float>(window_floats), arena.take<float>(window_floats * places),
          places};
  residual = arena.take<float>(model.shape().has_output ? 0 : window_floats * model.shape().streams);
}

}  // namespace strata::cuda
