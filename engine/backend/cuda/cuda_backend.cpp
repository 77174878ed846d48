#include "engine/backend/cuda/cuda_backend.h"

#include <utility>

#include "engine/backend/cuda/pipeline.h"
#include "engine/backend/cuda/staged_copier.h"
#include "engine/backend/cuda/stepper.h"
#include "engine/backend/cuda/tower_pass.h"
#include "engine/backend/expert_cache/layer_split.h"
#include "engine/backend/limits.h"
#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

namespace strata::cuda {
namespace {

using backend::BackendOptions;

std::vector<OnGpu<Stage>> load_stages(std::span<const Gpu> gpus, std::span<const StagePlan> plans,
                                      const Stage::Shared& shared) {
  std::vector<OnGpu<Stage>> stages;
  stages.reserve(gpus.size());
  for (size_t i = 0; i < gpus.size(); ++i)
    stages.emplace_back(gpus[i], plans[i], shared, i > 0 ? &stages.back()->decoder() : nullptr);
  // A driver may pin only so much, as under WSL2. This keeps room for the buffers that are made later.
  const MappedMemory reserve = allocate_mapped(stages.size() * 256 * kMiB);
  for (const OnGpu<Stage>& stage : stages) stage->load_experts(shared.load);
  return stages;
}

std::vector<backend::CpuExpertServer::Client> clients_of(Stages stages) {
  std::vector<backend::CpuExpertServer::Client> clients;
  for (const OnGpu<Stage>& stage : stages) clients.push_back(stage->as_client());
  return clients;
}

// Each card's part of a limit goes by its room.
std::vector<backend::CacheLimit> divide_limit(Stages stages, const backend::CacheLimit& limit) {
  std::vector<uint64_t> slots;
  std::vector<uint64_t> bytes;
  for (const OnGpu<Stage>& stage : stages) {
    slots.push_back(stage->cache_room().experts);
    bytes.push_back(stage->cache_room().bytes);
  }
  slots = backend::divide(limit.slots.value_or(0), slots);
  bytes = backend::divide(limit.bytes.value_or(0), bytes);
  std::vector<backend::CacheLimit> parts(stages.size());
  for (size_t i = 0; i < parts.size(); ++i) {
    if (limit.slots) parts[i].slots = static_cast<int>(slots[i]);
    if (limit.bytes) parts[i].bytes = bytes[i];
  }
  return parts;
}

class CudaBackend final : public backend::Backend {
 public:
  CudaBackend(std::vector<Gpu> gpus, const model::Model& model, std::span<const StagePlan> plans,
              const BackendOptions& options, CpuPlan cpus, const model::LoadContext& load)
      : gpus_(std::move(gpus)),
        callbacks_warm_(options.callback_warmup),
        cpus_(std::move(cpus)),
        checker_(model.shape().vocabulary, plans.front().vram.context, options.sequences),
        in_ram_(model, options.tower, load),
        stages_(load_stages(gpus_, plans,
                            {in_ram_, checker_, cpus_, options, load,
                             std::bind_front(&backend::CpuExpertServer::run_jobs, &server_)})),
        server_(clients_of(stages_), cpus_),
        stepper_(stages_, server_),
        pipeline_(stages_, cpus_.housekeeping),
        copier_(stages_) {
    in_ram_.pin_tower();
    stepper_.warm_up();
    set_placement(options.placement);
    set_prefill(options.prefill_chunk, options.pf_fused);
    model.require_unchanged();
  }

  void decode(std::span<const backend::Row> window) override {
    checker_.admit_window(window);
    // Without the warm-up the pinned thread starts the callback workers. That mistake is what the setting
    // measures.
    if (!std::exchange(callbacks_warm_, true)) std::ranges::for_each(gpus_, &Gpu::warm_callback_worker);
    stepper_.decode(window);
  }

  void keep_drafts(int sequence, int count) override {
    checker_.keep_drafts(sequence, count);
    for (const OnGpu<Stage>& stage : stages_) stage->decoder().keep_drafts(sequence, count);
  }

  [[nodiscard]] bool reads_experts_from_file() const override {
    return std::ranges::any_of(
        stages_, [](const OnGpu<Stage>& stage) { return !stage->residency().ram().holds_all(); });
  }

  [[nodiscard]] bool can_draft() const override { return last_part().shape().draft.has_value(); }

  void draft(std::span<const backend::Row> window) override {
    if (!can_draft()) throw Error("the model has no draft layer");
    checker_.admit_draft_rows(window);
    stepper_.draft(window);
  }

  bool prefill_until(std::span<const backend::Row> rows, const backend::Pause& pause) override {
    checker_.admit_chunk(rows, chunks_at_once() * chunk_tokens(),
                         !rows.empty() && pipeline_.is_paused(rows.front().sequence));
    return pipeline_.read(rows, chunking(), pause);
  }

  void abandon_chunk(int sequence) noexcept override { pipeline_.abandon(sequence); }

  // The tower runs on the card that can lend it the most.
  std::unique_ptr<backend::ImageEncoding> encode_image(std::shared_ptr<const image::Pixels> pixels,
                                                       std::span<float> vectors) override {
    if (!in_ram_.tower) return Backend::encode_image(std::move(pixels), vectors);
    const OnGpu<Stage>& stage = *std::ranges::max_element(
        stages_, {}, [](const OnGpu<Stage>& lender) { return lender->residency().mapped_bytes(); });
    return cuda::encode_image(stage->model(), std::move(pixels), vectors, cpus_.allowed,
                              [&stage](size_t bytes) { return stage->borrow(bytes); });
  }

  void expect_chunk(std::span<const Token> text, int from) override {
    pipeline_.expect(text.first(from + chunking().first_pass(static_cast<int>(text.size()) - from)), from);
  }

  [[nodiscard]] bool has_room(std::span<const int> lengths, std::optional<int> chunk_tokens) const override {
    const int tokens = common_chunk(chunk_tokens);
    return std::ranges::all_of(stages_, [&](const OnGpu<Stage>& stage) {
      return stage->pool().has_room(lengths, stage->plan_chunk(tokens));
    });
  }

  [[nodiscard]] int held_tokens(int sequence) const override {
    int tokens = 0;
    for (const OnGpu<Stage>& stage : stages_)
      tokens = std::max(tokens, stage->model().sequence_memory().held_tokens(sequence));
    return tokens;
  }

  void truncate(int sequence, int tokens) override {
    checker_.truncate(sequence, tokens);
    for (const OnGpu<Stage>& stage : stages_) stage->pool().truncate(sequence, tokens);
  }

  [[nodiscard]] bool experts_share_memory() const override { return true; }

  void use_idle_time() override {
    for (const OnGpu<Stage>& stage : stages_) stage->residency().settle();
  }

  void set_placement(const backend::Placement& placement) override {
    if (std::exchange(asked_workers_, placement.pool_workers) != placement.pool_workers &&
        !workers_note().empty())
      log::warning("{}", workers_note());
    server_.set_workers(placement.pool_workers.value_or(server_.most_workers()));
    const std::vector<backend::CacheLimit> limits = divide_limit(stages_, placement.expert_cache);
    for (size_t i = 0; i < stages_.size(); ++i) {
      backend::Placement own = placement;
      own.expert_cache = limits[i];
      stages_[i]->set_placement(own);
    }
  }

  // The card that sets the limit keeps its note.
  void set_prefill(std::optional<int> chunk_tokens, bool fused) override {
    const int tokens = common_chunk(chunk_tokens);
    for (const OnGpu<Stage>& stage : stages_) {
      const backend::ChunkPlan own = stage->plan_chunk(chunk_tokens);
      stage->set_prefill(own.tokens == tokens ? own : stage->plan_chunk(tokens), fused, server_);
    }
  }

  [[nodiscard]] int context() const override { return last_part().context(); }
  [[nodiscard]] int sequences() const override { return last_part().sequences(); }
  [[nodiscard]] int chunk_tokens() const override {
    return least([](const OnGpu<Stage>& stage) { return stage->chunk().tokens; });
  }
  [[nodiscard]] int chunks_at_once() const override {
    return pipeline_.passes_at_once() * ceil_div(chunking().pass_tokens, chunk_tokens());
  }
  [[nodiscard]] backend::SequenceCopier& copier() override { return copier_; }

  [[nodiscard]] std::vector<backend::LayerResidency> residency() const override {
    std::vector<backend::LayerResidency> layers;
    for (const OnGpu<Stage>& stage : stages_)
      std::ranges::move(stage->residency().layers(), std::back_inserter(layers));
    return layers;
  }

  [[nodiscard]] std::vector<float> use_profile() const override {
    std::vector<float> profile;
    for (const OnGpu<Stage>& stage : stages_)
      std::ranges::copy(stage->residency().profile(), std::back_inserter(profile));
    return profile;
  }

  [[nodiscard]] backend::BackendStatus status() const override {
    std::vector<backend::BackendStatus> cards;
    cards.reserve(stages_.size());
    for (const OnGpu<Stage>& stage : stages_) cards.push_back(stage->status());
    backend::BackendStatus status = backend::status_of_cards(cards);
    status.cpu_kernels = cpu::isa_name(cpu::best_isa());
    const bool pcie_only =
        std::ranges::all_of(stages_, [](const OnGpu<Stage>& stage) { return stage->pcie_only(); });
    status.pool_workers = pcie_only ? 0 : server_.workers();
    status.most_pool_workers = server_.most_workers();
    status.repeated_steps = stepper_.repeated_steps();
    status.step_times = stepper_.times();
    status.prefill_chunk = chunk_tokens();
    const model::Model& model = last_part().model();
    status.ram.insert(status.ram.begin(), {"embedding", model.embedding_bytes()});
    if (in_ram_.tower) status.ram.push_back({"vision tower", in_ram_.tower->bytes()});
    std::ranges::copy(model.notes(), std::back_inserter(status.notes));
    if (!workers_note().empty()) status.notes.push_back(workers_note());
    return status;
  }

 private:
  [[nodiscard]] const DeviceModel& last_part() const { return stages_.back()->model(); }

  [[nodiscard]] int least(const std::function<int(const OnGpu<Stage>&)>& figure) const {
    return figure(*std::ranges::min_element(stages_, {}, figure));
  }

  [[nodiscard]] backend::Chunking chunking() const {
    return {chunk_tokens(), least([](const OnGpu<Stage>& stage) { return stage->chunk().pass_tokens; }),
            long_chunk_tokens(last_part().shape())};
  }

  [[nodiscard]] int common_chunk(std::optional<int> asked) const {
    return least([&](const OnGpu<Stage>& stage) { return stage->plan_chunk(asked).tokens; });
  }

  [[nodiscard]] std::string workers_note() const {
    return backend::note_on_workers(asked_workers_, server_.most_workers());
  }

  std::vector<Gpu> gpus_;  // First, since their contexts own the pinned memory too.
  bool callbacks_warm_;
  CpuPlan cpus_;
  backend::RowChecker checker_;
  RamWeights in_ram_;
  std::vector<OnGpu<Stage>> stages_;
  backend::CpuExpertServer server_;
  Stepper stepper_;
  Pipeline pipeline_;
  StagedCopier copier_;
  std::optional<int> asked_workers_;
};

}  // namespace

std::unique_ptr<backend::Backend> open_cuda_backend(const model::Model& model, const BackendOptions& options,
                                                    const CpuPlan& cpus,
                                                    const model::LoadProgress& progress) {
  // First, so that a refusal ends the contexts too.
  std::vector<Gpu> gpus(options.device.ordinals.begin(), options.device.ordinals.end());
  require_gpu_support(model);
  if (options.callback_warmup) std::ranges::for_each(gpus, &Gpu::warm_callback_worker);
  const std::vector<StagePlan> plans = plan_stages(gpus, model, options);
  model::LoadContext load{cpus.allowed, progress,
                          model.embedding_bytes() + (options.tower ? options.tower->bytes() : 0)};
  for (const StagePlan& plan : plans) load.total_bytes += plan.model.dense_bytes() + plan.ram.back().end();
  return std::make_unique<CudaBackend>(std::move(gpus), model, plans, options, cpus, load);
}

}  // namespace strata::cuda
