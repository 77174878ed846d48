#include "engine/backend/cuda/cuda_backend.h"

#include <chrono>
#include <utility>

#include "engine/backend/cuda/copier.h"
#include "engine/backend/cuda/decoder.h"
#include "engine/backend/cuda/expert_check.h"
#include "engine/backend/cuda/prefiller.h"
#include "engine/backend/cuda/tower_pass.h"
#include "engine/backend/expert_cache/vram_plan.h"
#include "engine/backend/limits.h"
#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

namespace strata::cuda {
namespace {

using Clock = std::chrono::steady_clock;

double seconds(Clock::duration time) { return std::chrono::duration<double>(time).count(); }

using backend::expert_sizes;

backend::VramNeeds vram_needs(const Gpu& gpu, const model::Model& model,
                              const backend::BackendOptions& options) {
  const model::Shape& shape = model.shape();
  const backend::ExpertSizes sizes = expert_sizes(model);
  const auto state = [=](int context) {
    return StateNeeds::of(shape, {context, options.sequences, options.kv});
  };
  return {.context_bytes = gpu.context_bytes(),
          .free_bytes = gpu.free_bytes(),
          .dense_bytes = model.dense_bytes(),
          .slab_bytes = sizes.slab_bytes,
          .trained_context = shape.trained_context,
          .state_bytes =
              [=](int context) {
                return state(context).pages.most_bytes({&context, 1});
              },
          .step_bytes =
              [=](int context) {
                return bytes_of_layout<DeviceBuffers>(shape, sizes, context) +
                       Head::device_bytes(shape.vocabulary) + state(context).fixed_bytes;
              },
          .scratch_bytes = [=](int context,
                               int chunk) { return Prefiller::scratch_bytes(shape, sizes, context, chunk); }};
}

class CudaBackend final : public backend::Backend {
 public:
  CudaBackend(Gpu gpu, const model::Model& model, const backend::BackendOptions& options, const CpuPlan& cpus,
              const model::LoadProgress& progress)
      : gpu_(std::move(gpu)),
        callbacks_warm_(options.callback_warmup),
        cpus_(cpus),
        needs_(vram_needs(gpu_, model, options)),
        plan_(backend::plan_vram(needs_, options)),
        checker_(model.shape().vocabulary, plan_.context, options.sequences),
        model_(gpu_, model, {plan_.context, options.sequences, options.kv}, {cpus.allowed, progress},
               options.ram_bytes, options.tower),
        slabs_(gpu_.ordinal(), model_.expert_ram(), expert_sizes(model), plan_.most_slabs),
        residency_(expert_sizes(model), {plan_.chunk.scratch_slabs, plan_.most_slabs},
                   model_.expert_ram().slabs(), slabs_, cpus.housekeeping, options.use_profile),
        pool_(plan_, model_.sequence_memory(), residency_),
        copier_(model_, pool_, checker_, cpus.allowed),
        head_(gpu_, model.shape()),
        decoder_(model_, head_, slabs_, residency_, cpus) {
    for (const std::string& note : plan_.notes) log::warning("{}", note);
    residency_.load_ram([&](std::span<const backend::Placed> experts) { model_.load_experts(experts); });
    compare_experts(model_);
    warm_up();
    set_placement(options.placement);
    set_prefill(options.prefill_chunk, options.pf_fused);
    model.require_unchanged();
  }

  void decode(std::span<const backend::Row> window) override {
    checker_.admit_window(window);
    // Without the warm-up the pinned thread starts the callback worker. That mistake is what the setting
    // measures.
    if (!std::exchange(callbacks_warm_, true)) gpu_.warm_callback_worker();
    prepare(window);
    const Clock::time_point start = Clock::now();
    residency_.begin_step();
    const double swap_seconds = seconds(Clock::now() - start);
    const StepReport report = learn_from(decoder_.step(Stack::model, window, division()));
    const double all_seconds = seconds(Clock::now() - start);
    residency_.end_step(all_seconds);
    residency_.allow_swaps(split_.idle_link_bytes(all_seconds, report.link));

    split_.count_step();
    ++times_.steps;
    times_.gpu_seconds +=
        report.seconds - report.cpu_wait_seconds - report.link_wait_seconds - report.disk_wait_seconds;
    times_.disk_wait_seconds += report.disk_wait_seconds;
    times_.cpu_wait_seconds += report.cpu_wait_seconds;
    times_.pcie_wait_seconds += report.link_wait_seconds;
    times_.swap_seconds += swap_seconds;
    times_.host_seconds += all_seconds - swap_seconds - report.seconds;
  }

  void keep_drafts(int sequence, int count) override {
    checker_.keep_drafts(sequence, count);
    decoder_.keep_drafts(sequence, count);
  }

  [[nodiscard]] bool reads_experts_from_file() const override { return !residency_.ram().holds_all(); }
  [[nodiscard]] bool can_draft() const override { return model_.shape().draft.has_value(); }

  void draft(std::span<const backend::Row> window) override {
    if (!can_draft()) throw Error("the model has no draft layer");
    checker_.admit_draft_rows(window);
    prepare(window);
    learn_from(decoder_.step(Stack::draft_layer, window, division()));
  }

  bool prefill_until(std::span<const backend::Row> chunk, const backend::Pause& pause) override {
    checker_.admit_chunk(chunk, plan_.chunk.tokens,
                         !chunk.empty() && prefiller_->is_paused(chunk.front().sequence));
    pool_.hold(chunk.back().sequence, chunk.back().position() + 1);
    return prefiller_->read(chunk, chunk_options(), pause);
  }

  void abandon_chunk(int sequence) noexcept override { prefiller_->abandon(sequence); }

  std::unique_ptr<backend::ImageEncoding> encode_image(std::shared_ptr<const image::Pixels> pixels,
                                                       std::span<float> vectors) override {
    if (model_.tower() == nullptr) return Backend::encode_image(std::move(pixels), vectors);
    return cuda::encode_image(model_, std::move(pixels), vectors, cpus_.allowed,
                              [this](size_t bytes) { return borrow(bytes); });
  }

  void expect_chunk(std::span<const Token> text, int from) override { prefiller_->read_ahead(text, from); }

  [[nodiscard]] bool has_room(std::span<const int> lengths, std::optional<int> chunk_tokens) const override {
    return pool_.has_room(lengths, backend::plan_chunk(needs_, plan_, chunk_tokens));
  }

  [[nodiscard]] int held_tokens(int sequence) const override {
    return model_.sequence_memory().held_tokens(sequence);
  }

  void truncate(int sequence, int tokens) override {
    checker_.truncate(sequence, tokens);
    pool_.truncate(sequence, tokens);
  }

  [[nodiscard]] bool experts_share_memory() const override { return true; }
  void use_idle_time() override { residency_.settle(); }

  void set_placement(const backend::Placement& placement) override {
    const bool other_workers = placement.pool_workers != placement_.pool_workers;
    placement_ = placement;
    if (other_workers && !workers_note().empty()) log::warning("{}", workers_note());
    decoder_.server().set_workers(placement.pool_workers.value_or(decoder_.server().most_workers()));
    if (prefiller_) prefiller_->vacate();
    residency_.place(placement);
  }

  void set_prefill(std::optional<int> chunk_tokens, bool fused) override {
    const backend::ChunkPlan chunk = backend::plan_chunk(needs_, plan_, chunk_tokens);
    if (!prefiller_ || chunk.tokens != plan_.chunk.tokens) {
      residency_.set_scratch_slabs(chunk.scratch_slabs);
      prefiller_ = std::make_unique<Prefiller>(model_, head_, slabs_, residency_, decoder_.server(),
                                               chunk.tokens, cpus_);
      if (!chunk.note.empty()) log::warning("{}", chunk.note);
    }
    plan_.chunk = chunk;
    quantized_prefill_ = fused;
    fused_ = choose_fused(fused);
  }

  [[nodiscard]] int context() const override { return plan_.context; }
  [[nodiscard]] int sequences() const override { return model_.sequences(); }
  [[nodiscard]] int chunk_tokens() const override { return plan_.chunk.tokens; }
  [[nodiscard]] std::vector<backend::LayerResidency> residency() const override {
    return residency_.layers();
  }
  [[nodiscard]] std::vector<float> use_profile() const override { return residency_.profile(); }
  [[nodiscard]] backend::SequenceCopier& copier() override { return copier_; }

  [[nodiscard]] backend::BackendStatus status() const override {
    const model::Model& model = model_.model();
    backend::BackendStatus status{.gpu = gpu_.ordinal(),
                                  .device_name = gpu_.name(),
                                  .cpu_kernels = std::string(cpu::isa_name(cpu::best_isa())),
                                  .notes = plan_.notes,
                                  .pool_workers = pcie_only() ? 0 : decoder_.server().workers(),
                                  .most_pool_workers = decoder_.server().most_workers(),
                                  .vram = plan_.fixed,
                                  .vram_budget_bytes = plan_.budget_bytes,
                                  .repeated_steps = repeated_steps_,
                                  .pcie_frac = division().pcie_frac,
                                  .step_times = times_,
                                  .prefill_chunk = plan_.chunk.tokens,
                                  .fused_prefill = fused_,
                                  .prefetch_one = prefetch_one()};
    status.vram.push_back({backend::kStateMemoryName, model_.sequence_memory().bytes()});
    status.notes.insert(status.notes.end(), model.notes().begin(), model.notes().end());
    model_.expert_ram().describe(status);
    if (model_.tower() != nullptr) status.ram.push_back({"vision tower", model_.tower()->bytes()});
    if (!plan_.chunk.note.empty()) status.notes.push_back(plan_.chunk.note);
    if (!workers_note().empty()) status.notes.push_back(workers_note());
    residency_.describe(status);
    return status;
  }

 private:
  [[nodiscard]] std::string workers_note() const {
    return backend::note_on_workers(placement_.pool_workers, decoder_.server().most_workers());
  }

  [[nodiscard]] bool pcie_only() const {
    return model_.expert_ram().any_pinned() && placement_.pool_workers == 0;
  }

  [[nodiscard]] backend::Division division() const {
    if (!model_.expert_ram().any_pinned()) return {0};
    if (pcie_only()) return {1};
    return placement_.pcie_frac ? backend::Division{*placement_.pcie_frac} : split_.division();
  }

  [[nodiscard]] ChunkOptions chunk_options() const {
    return {.quantized = quantized_prefill_,
            .fused = fused_.on,
            .prefetch_depth = prefetch_one().on ? 1 : 2,
            .pcie_frac = division().pcie_frac,
            .pcie_frac_is_set = pcie_only() || placement_.pcie_frac.has_value()};
  }

  [[nodiscard]] backend::Decision choose_fused(bool asked) const {
    if (!asked) return backend::Decision::from_setting(false);
    if (!has_fused_kernel(gpu_.launch())) return {false, "it needs an RTX 30 card or newer"};
    const auto fusable = [](const model::ExpertTensors& layer) { return can_fuse(layer.layout.shapes); };
    const auto layers = std::ranges::count_if(
        std::span(model_.model().experts()).first(model_.shape().layer_count()), fusable);
    if (layers == 0) return {false, "the experts' formats do not allow it"};
    return {true, fmt::format("in {} of {} layers", layers, model_.shape().layer_count())};
  }

  [[nodiscard]] backend::Decision prefetch_one() const {
    if (placement_.pf_prefetch_one) return backend::Decision::from_setting(*placement_.pf_prefetch_one);
    if (gpu_.compute_capability() == 86)
      return {true, "the default on SM86, where it was reported 2 to 6% faster"};
    return {false, "the default on this GPU"};
  }

  uint8_t* borrow(size_t bytes) {
    if (bytes > residency_.mapped_bytes()) {
      throw Error(
          "this image needs {} of VRAM, and the expert cache can lend {}; send a smaller one, or raise "
          "vram-budget",
          format_bytes(bytes), format_bytes(residency_.mapped_bytes()));
    }
    prefiller_->vacate();
    residency_.lend(bytes);
    return slabs_.address(0);
  }

  // Makes room for the rows, and gives the cache whatever a prompt or a conversation has left. That refill
  // takes the link for a while, so it waits for a prompt's last window.
  void prepare(std::span<const backend::Row> window) {
    for (const backend::Row& row : window) pool_.hold(row.sequence, row.position() + 1);
    const auto in_prompt = [](const backend::Row& row, const backend::Row& next) {
      return next.sequence == row.sequence && !next.draft;
    };
    if (!prefiller_->any_paused() && std::ranges::adjacent_find(window, in_prompt) == window.end())
      residency_.take_back();
  }

  StepReport learn_from(const StepReport& report) {
    split_.observe(report.link, report.cpu);
    repeated_steps_ += report.repeated ? 1 : 0;
    return report;
  }

  // Runs every graph once. The cache is still empty, so this also probes the link and the pool.
  void warm_up() {
    pool_.hold(0, kMaxWindow);
    for (const Stack stack : {Stack::draft_layer, Stack::model}) {
      for (int rows = std::min(decoder_.most_rows(stack), plan_.context); rows > 0; --rows) {
        split_ = {};
        learn_from(decoder_.warm_up(stack, rows, division()));
      }
    }
    pool_.truncate(0, 0);
  }

  Gpu gpu_;
  bool callbacks_warm_;
  CpuPlan cpus_;
  backend::VramNeeds needs_;
  backend::VramPlan plan_;
  backend::RowChecker checker_;
  DeviceModel model_;
  SlabMemory slabs_;
  backend::Residency residency_;
  VramPool pool_;
  Copier copier_;
  Head head_;
  Decoder decoder_;
  std::unique_ptr<Prefiller> prefiller_;
  backend::Placement placement_;
  bool quantized_prefill_ = false;  // pf-fused as it is set, whether or not the fused kernel can run
  backend::Decision fused_;
  backend::MissSplit split_;
  backend::StepTimes times_;
  uint64_t repeated_steps_ = 0;
};

}  // namespace

std::unique_ptr<backend::Backend> open_cuda_backend(const model::Model& model,
                                                    const backend::BackendOptions& options,
                                                    const CpuPlan& cpus,
                                                    const model::LoadProgress& progress) {
  Gpu gpu(options.device.ordinal);  // First, so that a refusal ends the context too.
  require_gpu_support(model);
  if (options.callback_warmup) gpu.warm_callback_worker();
  return std::make_unique<CudaBackend>(std::move(gpu), model, options, cpus, progress);
}

}  // namespace strata::cuda
