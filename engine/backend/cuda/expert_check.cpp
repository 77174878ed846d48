#include "engine/backend/cuda/expert_check.h"

#include <algorithm>
#include <cmath>
#include <set>

#include "engine/backend/cuda/activations.h"
#include "engine/backend/workers/expert_runner.h"
#include "engine/base/error.h"
#include "kernels/cuda/elementwise.h"
#include "kernels/cuda/experts.h"

namespace strata::cuda {
namespace {

struct Bench {
  Bench(Arena& arena, const ExpertLayout& layout, size_t rows)
      : expert(arena.take<uint8_t>(layout.bytes)),
        inputs(arena.take<float>(rows * layout.shapes.gate.columns)),
        quantized(take_quantized(arena, rows * layout.shapes.gate.columns)),
        inner(arena.take<float>(3 * rows * layout.shapes.gate.rows)),
        outputs(arena.take<float>(rows * layout.shapes.down.rows)) {}

  uint8_t* expert;
  float* inputs;
  QuantizedValues quantized;
  float* inner;
  float* outputs;
};

}  // namespace

bool gives_same_bits(const Gpu& gpu, const ExpertLayout& layout, Activation activation, const uint8_t* expert,
                     const std::vector<float>& inputs) {
  const int width = layout.shapes.gate.columns;
  const int rows = static_cast<int>(inputs.size()) / width;
  const Mapped<Bench> bench(layout, rows);
  std::copy_n(expert, layout.bytes, bench.expert);
  std::ranges::copy(inputs, bench.inputs);
  const ExpertJob job{.use = {0, rows, {0, 1, 2, 3, 4, 5, 6, 7}}, .source = bench.expert};
  const DeviceMemory jobs = allocate_device(sizeof job);
  start_copy(jobs.get(), &job, sizeof job, gpu.stream());
  const int inner_width = layout.shapes.gate.rows;
  const ptrdiff_t inner = rows * inner_width;
  const Operand input{.values = bench.inputs, .quantized = bench.quantized};
  convert_operand(gpu.launch(), input, inputs.size());
  run_experts(gpu.launch(),
              {.routed = layout,
               .activation = activation,
               .jobs = reinterpret_cast<ExpertJob*>(jobs.get()),
               .input = input,
               .inner = {bench.inner, bench.inner + inner, bench.inner + 2 * inner, inner_width},
               .outputs = bench.outputs,
               .places = 1},
              1, rows);
  finish(gpu.stream());

  std::vector<float> on_cpu(inputs.size());
  backend::ExpertTask task{layout.at(expert), rows, {}, layout.biases_at(expert)};
  for (int row = 0; row < rows; ++row)
    task.rows[row] = {row, on_cpu.data() + static_cast<size_t>(row) * width};
  backend::Pool alone({});
  backend::ExpertRunner(alone, {width, inner_width, 1, kMaxWindow, activation})
      .run({&task, 1}, inputs.data());

  // Processors differ in the bits of a NaN.
  return std::ranges::equal(on_cpu, std::span(bench.outputs, on_cpu.size()), [](float a, float b) {
    return same_bits<uint32_t>(a) == same_bits<uint32_t>(b) || (std::isnan(a) && std::isnan(b));
  });
}

void compare_experts(const DeviceModel& model) {
  std::vector<float> input(model.shape().width);
  for (size_t i = 0; i < input.size(); ++i) input[i] = std::sin(static_cast<float>(i));
  std::set<std::array<Format, 3>> compared;
  for (int layer = 0; layer < model.shape().all_layer_count(); ++layer) {
    const ExpertLayout& layout = model.expert_layout(layer);
    const auto& [gate, up, down] = layout.shapes;
    if (!compared.insert({gate.format, up.format, down.format}).second) continue;
    std::vector<uint8_t> expert(layout.bytes);
    const backend::ExpertRead first{layer * model.shape().mixture.experts, expert.data()};
    backend::ExpertFile(model.model()).read({&first, 1});
    if (!gives_same_bits(model.gpu(), layout, model.shape().mixture.activation, expert.data(), input)) {
      throw DeviceFault(
          "the CPU and the GPU disagree on an expert of layer {} ({}, {}, {}); check the hardware, or set "
          "device to cpu",
          model.shape().first_layer + layer, format_name(gate.format), format_name(up.format),
          format_name(down.format));
    }
  }
}

}  // namespace strata::cuda
