#include "engine/backend/cuda/window_pass.h"

#include "kernels/cuda/experts.h"
#include "kernels/cuda/hyper.h"

namespace strata::cuda {

WindowPass::WindowPass(const Context& context, int rows, const Repetition* repetition)
    : Pass(context.model, context.model.gpu().launch(), context.device.activations,
           {context.device.inputs.header->rows, rows}, context.host.tokens),
      in_(context),
      repetition_(repetition) {}

void WindowPass::project(std::initializer_list<Projection> projections, const Operand& input) {
  matvec(launch_, projections, input, rows_.count);
}

void WindowPass::mix(const HyperConnection& connection, const Operand& normed) {
  hyper_connection_window(launch_, streams(), connection, normed, at_.streams.parts, at_.stream_gates,
                          input());
}

void WindowPass::await_ngrams(const model::Layer& layer) {
  await_flag(launch_, in_.host.ngrams_read, wait_after(layer.index),
             &in_.device.outputs.header->ngram_wait_ns);
}

Operand WindowPass::run_deltanet(const model::Layer& layer, const DeltaNetInputs& inputs) {
  const Operand& output = in_.device.deltanet_outputs[layer.index];
  if (repetition_ == nullptr || repetition_->stalled <= wait_after(layer.index).mark) {
    run_deltanet_window(launch_, shape_.deltanet, layer.deltanet, shape_.epsilon, rows_, inputs,
                        model_.state(layer.index).deltanet, output, &in_.device.outputs.header->stalled);
  }
  return output;
}

Pass::Strided WindowPass::shared_inner() const {
  const int width = at_.experts.inner.width;
  return {shape_.mixture.used * width, expert_places(shape_) * width};
}

void WindowPass::route(const model::Layer& layer, const Router& router) {
  const DeviceBuffers& device = in_.device;
  const size_t index = layer.index;
  route_window(launch_, router, rows_.count,
               {.layer = layer.index,
                .width = shape_.width,
                .input = at_.input,
                .resident = in_.slabs.table() + index * router.experts,
                .pinned = in_.slabs.pinned_table() + index * router.experts,
                .link = &device.inputs.header->link,
                .spares = device.inputs.spares + in_.sizes.class_of_layer[index],
                .mail = in_.host.mail,
                .jobs = device.jobs,
                .routed_choices = device.outputs.routed_choices + index * rows_.count * router.used,
                .times = device.outputs.times + index,
                .stalled = &device.outputs.header->stalled});
  if (repetition_ != nullptr) {
    finish(launch_.stream);
    repetition_->server.await_answer();
  }
}

void WindowPass::run_experts(const model::Layer& layer, const Router& router) {
  const DeviceBuffers& device = in_.device;
  cuda::run_experts(launch_,
                    {.routed = model_.expert_layout(layer.index),
                     .activation = shape_.mixture.activation,
                     .jobs = device.jobs->jobs,
                     .job_count = &device.jobs->count,
                     .input = input(),
                     .inner = at_.experts.inner,
                     .outputs = at_.results,
                     .places = expert_places(shape_),
                     .shared_down = layer.mixture.shared.down,
                     .mail = in_.host.mail,
                     .request = &device.jobs->request,
                     .wait = wait_after(layer.index + 1),
                     .times = device.outputs.times + layer.index},
                    rows_.count * router.used, rows_.count);
}

HostWait WindowPass::wait_after(int mixers) const {
  return {&in_.device.outputs.header->stalled, static_cast<uint32_t>(1 + shape_.first_layer + mixers)};
}

}  // namespace strata::cuda
