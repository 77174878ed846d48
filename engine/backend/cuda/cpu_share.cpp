#include "engine/backend/cuda/cpu_share.h"

#include "kernels/cuda/elementwise.h"

namespace strata::cuda {

CpuShare::Layer::Layer(CpuShare& owner, const Sorted& sorted, const Activations& activations,
                       backend::MissQueue& queue)
    : owner_(owner), sorted_(sorted), activations_(activations), queue_(queue), offered_(queue.left()) {
  if (offered_.size() == 0) return;
  const int first = sorted.starts[offered_.first];
  copy_rows(owner.launch_, owner.rows_.inputs, nullptr, activations.input, sorted.inputs + first,
            sorted.starts[offered_.end] - first, owner.model_.shape().width);
  record(owner.copied_.get(), owner.launch_.stream);
}

CpuShare::Layer::~Layer() {
  if (offered_.size() > 0) owner_.server_.await_tasks();
}

void CpuShare::Layer::start() {
  if (offered_.size() == 0) return;
  const DeviceModel& model = owner_.model_;
  const ExpertLayout& layout = model.expert_layout(sorted_.layer);
  const backend::ExpertId first_id = sorted_.layer * model.shape().mixture.experts;
  int row = 0;
  for (int entry = offered_.first; entry < offered_.end; ++entry) {
    const uint8_t* expert = model.expert_ram().address(owner_.ram_.slot_of(first_id + sorted_.order[entry]));
    backend::ExpertTask& task =
        tasks_.emplace_back(layout.at(expert), sorted_.starts[entry + 1] - sorted_.starts[entry]);
    task.biases = layout.biases_at(expert);
    for (int i = 0; i < task.row_count; ++i, ++row)
      task.rows[i] = {row, owner_.rows_.outputs + static_cast<size_t>(row) * model.shape().width};
  }
  cuda::finish(owner_.copied_.get());
  owner_.server_.start_tasks(owner_.rows_.inputs, [this](int most) {
    const backend::Range taken = queue_.take_for_cpu(most);
    return std::span<const backend::ExpertTask>(tasks_).subspan(taken.first - offered_.first, taken.size());
  });
}

int CpuShare::Layer::finish() {
  if (offered_.size() == 0) return 0;
  owner_.server_.finish_tasks();
  const int width = owner_.model_.shape().width;
  const int first = sorted_.starts[queue_.left().end];
  const int count = sorted_.starts[offered_.end] - first;
  const size_t skipped = first - sorted_.starts[offered_.first];
  copy_rows(owner_.launch_, activations_.results, sorted_.outputs + first,
            owner_.rows_.outputs + skipped * width, nullptr, count, width);
  return count;
}

}  // namespace strata::cuda
