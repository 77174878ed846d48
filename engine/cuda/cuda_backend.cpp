#include "engine/cuda/cuda_backend.h"

#include <cmath>
#include <set>

#include "engine/backend/row_checker.h"
#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/cuda/decoder.h"
#include "engine/cuda/expert_check.h"
#include "engine/cuda/prefiller.h"
#include "engine/experts/flag_server.h"
#include "engine/experts/vram_plan.h"

namespace strata {
namespace {

using namespace cuda;

ExpertSizes expert_sizes(const Model& model) {
  std::vector<uint64_t> bytes;
  for (const ExpertTensors& layer : model.experts()) bytes.push_back(layer.layout.bytes);
  return {bytes, model.shape().mixture.experts};
}

VramPlan plan_memory(const Gpu& gpu, const Model& model, const BackendOptions& options) {
  const Shape& shape = model.shape();
  const ExpertSizes sizes = expert_sizes(model);
  VramPlan plan = plan_vram(
      {.context_bytes = gpu.context_bytes(),
       .free_bytes = gpu.free_bytes(),
       .dense_bytes = model.dense_bytes(),
       .slab_bytes = sizes.slab_bytes,
       .trained_context = shape.trained_context,
       .state_bytes =
           [&](int context) { return bytes_of_layout<SequenceState>(shape, context, options.sequences); },
       .step_bytes =
           [&](int context) {
             return Decoder::device_bytes(shape, sizes, context) + Head::device_bytes(shape.vocabulary);
           },
       .scratch_bytes = [&](int context,
                            int chunk) { return Prefiller::scratch_bytes(shape, sizes, context, chunk); }},
      options);
  require_ram(std::max(model.dense_bytes(), model.embedding_bytes() + model.expert_bytes()));
  for (const std::string& note : plan.notes) log::warning("{}", note);
  return plan;
}

class CudaBackend final : public Backend {
 public:
  CudaBackend(Gpu gpu, const Model& model, const BackendOptions& options, const CpuPlan& cpus,
              const LoadProgress& progress)
      : gpu_(std::move(gpu)),
        placement_(options.placement),
        plan_(plan_memory(gpu_, model, options)),
        checker_(model.shape().vocabulary, plan_.context, options.sequences),
        model_(gpu_, model, plan_.context, options.sequences, {cpus.allowed, progress, model.loaded_bytes()}),
        slabs_(model_, expert_sizes(model), plan_.slabs.most),
        residency_(expert_sizes(model), plan_.slabs, slabs_, cpus.housekeeping),
        head_(gpu_, model.shape().vocabulary),
        decoder_(model_, head_, slabs_, residency_),
        prefiller_(model_, head_, slabs_, residency_, plan_.chunk_tokens, cpus.allowed) {
    residency_.place(placement_);
    compare_experts();
    warm_graphs();
    server_.emplace(model_.experts(), model.shape(), decoder_.post(), cpus);
    server_->set_workers(placement_.pool_workers.value_or(server_->most_workers()));
  }

  void decode(std::span<const Row> window) override {
    checker_.admit(window, kMaxWindow);
    residency_.begin_step(placement_.adapt_overlap.value_or(true));
    server_->begin_step();
    StepReport report;
    try {
      report = decoder_.step(window, pcie_frac());
    } catch (...) {
      server_->end_step();  // If the pool has failed, that is the better explanation.
      throw;
    }
    split_.observe(report.link,
                   {report.cpu_bytes, std::chrono::duration<double>(server_->end_step()).count()});
    residency_.age();
    counts_.hits += report.counts.hits;
    counts_.pcie_misses += report.counts.pcie_misses;
    counts_.cpu_misses += report.counts.cpu_misses;
  }

  void prefill(std::span<const Row> chunk) override {
    checker_.admit(chunk, plan_.chunk_tokens);
    prefiller_.read(chunk);
  }

  [[nodiscard]] int context() const override { return plan_.context; }
  [[nodiscard]] int chunk_tokens() const override { return plan_.chunk_tokens; }

  [[nodiscard]] BackendStatus status() const override {
    const Model& model = model_.model();
    BackendStatus status{.device = fmt::format("cuda:{}", gpu_.ordinal()),
                         .device_name = gpu_.name(),
                         .cpu_kernels = std::string(cpu::isa_name(cpu::best_isa())),
                         .notes = plan_.notes,
                         .pool_workers = server_->workers(),
                         .ram = {{"embedding", model.embedding_bytes()}, {"experts", model.expert_bytes()}},
                         .vram = plan_.fixed,
                         .vram_budget_bytes = plan_.budget_bytes,
                         .experts = residency_.cache().sizes().experts(),
                         .resident_experts = residency_.cache().resident_count(),
                         .pcie_frac = pcie_frac(),
                         .expert_counts = counts_};
    status.vram.push_back({"expert cache", residency_.mapped_bytes()});
    return status;
  }

 private:
  [[nodiscard]] double pcie_frac() const {
    return placement_.pool_workers == 0 ? 1 : placement_.pcie_frac.value_or(split_.pcie_frac());
  }

  // One expert of each combination of formats.
  void compare_experts() const {
    std::vector<float> input(model_.shape().width);
    for (size_t i = 0; i < input.size(); ++i) input[i] = std::sin(static_cast<float>(i));
    std::set<std::array<Format, 3>> compared;
    for (int layer = 0; layer < model_.shape().layer_count(); ++layer) {
      const ExpertLayout& layout = model_.experts().layout(layer);
      const auto& [gate, up, down] = layout.shapes;
      if (compared.insert({gate.format, up.format, down.format}).second &&
          !gives_same_bits(gpu_, layout, model_.experts().start(layer, 0), input)) {
        throw DeviceFault(
            "the CPU and the GPU disagree on an expert of layer {} ({}, {}, {}); check the hardware, or set "
            "device to cpu",
            layer, format_name(gate.format), format_name(up.format), format_name(down.format));
      }
    }
  }

  // A graph's first launch uploads it. The pool is not running yet, so every miss goes over the link.
  void warm_graphs() {
    const std::array<Token, kMaxWindow> text{};
    std::vector<Row> window;
    while (std::ssize(window) < std::min(kMaxWindow, plan_.context)) {
      window.push_back({.text = std::span(text).first(window.size() + 1)});
      decoder_.step(window, 1);
    }
  }

  Gpu gpu_;
  Placement placement_;
  VramPlan plan_;
  RowChecker checker_;
  DeviceModel model_;
  SlabMemory slabs_;
  Residency residency_;
  Head head_;
  Decoder decoder_;
  Prefiller prefiller_;
  std::optional<FlagServer> server_;
  MissSplit split_;
  ExpertCounts counts_;
};

}  // namespace

std::unique_ptr<Backend> open_cuda_backend(const Model& model, const BackendOptions& options,
                                           const CpuPlan& cpus, const LoadProgress& progress) {
  require_gpu_support(model);
  Gpu gpu(options.device.ordinal);
  if (options.callback_warmup) gpu.warm_callback_worker();
  return std::make_unique<CudaBackend>(std::move(gpu), model, options, cpus, progress);
}

}  // namespace strata
