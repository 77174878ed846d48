#include "engine/backend/cpu/cpu_backend.h"

#include <algorithm>
#include <chrono>
#include <map>

#include "engine/backend/cpu/copier.h"
#include "engine/backend/cpu/pass.h"
#include "engine/backend/cpu/ram_plan.h"
#include "engine/backend/cpu/tower_pass.h"
#include "engine/backend/limits.h"
#include "engine/backend/ram_budget.h"
#include "engine/backend/tower_weights.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

namespace strata::cpu {
namespace {

class CpuBackend final : public backend::Backend {
 public:
  CpuBackend(const model::Model& model, const backend::BackendOptions& options, cpu::RamPlan plan,
             const model::LoadContext& load, const CpuSet& workers, cpu::Isa isa)
      : plan_(std::move(plan)),
        ram_bytes_(options.ram_bytes),
        isa_(isa),
        loaded_(model, load, plan_.expert_home,
                options.tower ? options.tower->shape().sections : RotarySections()),
        tower_(options.tower),
        memory_(model.shape(), plan_),
        checker_(model.shape().vocabulary, plan_.limits.context, plan_.sequences),
        copier_(loaded_.model.shape(), plan_.limits.context, memory_, checker_),
        pool_(workers),
        pass_(std::make_unique<cpu::Pass>(loaded_, memory_.sequences(), plan_.limits, pool_, isa)),
        chunk_tokens_(cpu::chunk_tokens_for(options.prefill_chunk, plan_.limits.context)) {
    if (tower_) {
      tower_memory_ = backend::read_tower_weights(*tower_, load);
      tower_weights_ = tower_->weights_at(tower_memory_.data());
    }
    set_placement(options.placement);
    model.require_unchanged();
  }

  void decode(std::span<const backend::Row> window) override {
    checker_.admit_window(window);
    const auto start = std::chrono::steady_clock::now();
    run(window, [&] { pass_->run(window); });
    times_.cpu_wait_seconds +=
        std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
    ++times_.steps;
    expert_uses_ += window.size() * shape().layer_count() * shape().mixture.used;
  }

  void keep_drafts(int sequence, int count) override {
    checker_.keep_drafts(sequence, count);
    pass_->keep_drafts(sequence, count);
  }

  [[nodiscard]] bool reads_experts_from_file() const override {
    return plan_.expert_home == ExpertStore::Home::file;
  }

  [[nodiscard]] bool can_draft() const override { return shape().draft.has_value(); }

  void draft(std::span<const backend::Row> window) override {
    if (!can_draft()) throw Error("the model has no draft layer");
    checker_.admit_draft_rows(window);
    run(window, [&] { pass_->draft(window); });
    expert_uses_ += window.size() * shape().mixture.used;
  }

  bool prefill_until(std::span<const backend::Row> chunk, const backend::Pause& pause) override {
    checker_.admit_chunk(chunk, chunk_tokens_, !chunk.empty() && paused_[chunk.front().sequence]);
    std::optional<PausedChunk>& paused = paused_[chunk.front().sequence];
    run(chunk, [&] { pass_->run(chunk, paused, pause); });
    return !paused;
  }

  std::unique_ptr<backend::ImageEncoding> encode_image(std::shared_ptr<const image::Pixels> pixels,
                                                       std::span<float> vectors) override {
    if (!tower_) return Backend::encode_image(std::move(pixels), vectors);
    return cpu::encode_image(tower_->shape(), tower_weights_, std::move(pixels), vectors, pool_, isa_);
  }

  void abandon_chunk(int sequence) noexcept override { paused_.erase(sequence); }

  [[nodiscard]] bool has_room(std::span<const int> lengths,
                              std::optional<int> /*chunk_tokens*/) const override {
    return memory_.has_room(lengths);
  }

  [[nodiscard]] int held_tokens(int sequence) const override { return memory_.held_tokens(sequence); }

  void truncate(int sequence, int tokens) override {
    checker_.truncate(sequence, tokens);
    memory_.truncate(sequence, tokens);
  }

  void set_placement(const backend::Placement& placement) override {
    pool_.set_active_workers(placement.pool_workers.value_or(pool_.workers()));
    set_note(workers_note_, backend::note_on_workers(placement.pool_workers, pool_.workers()));
  }

  void set_prefill(std::optional<int> chunk_tokens, bool /*fused*/) override {
    const int asked = cpu::chunk_tokens_for(chunk_tokens, context());
    cpu::RamPlan plan = plan_;
    cpu::fit_scratch(plan, loaded_.model, asked);
    // Scratch memory costs RAM only once it is used, and by then the old has been given back.
    const uint64_t more_bytes = std::max(plan.scratch_bytes, plan_.scratch_bytes) - plan_.scratch_bytes;
    const uint64_t available = std::min(available_ram_bytes(), ram_bytes_ - plan_.total_bytes());
    if (more_bytes > available) {
      return set_note(chunk_note_,
                      fmt::format("a chunk is {} tokens, not {}: that needs {} more RAM, and {} is available",
                                  chunk_tokens_, asked, format_bytes(more_bytes), format_bytes(available)));
    }
    if (plan.limits.rows != plan_.limits.rows) {
      pass_ = std::make_unique<cpu::Pass>(loaded_, memory_.sequences(), plan.limits, pool_, isa_);
    }
    plan_ = std::move(plan);
    chunk_tokens_ = asked;
    chunk_note_.clear();
  }

  [[nodiscard]] int context() const override { return plan_.limits.context; }
  [[nodiscard]] int sequences() const override { return plan_.sequences; }
  [[nodiscard]] int chunk_tokens() const override { return chunk_tokens_; }
  [[nodiscard]] backend::SequenceCopier& copier() override { return copier_; }

  [[nodiscard]] backend::BackendStatus status() const override {
    backend::BackendStatus status{.cpu_kernels = std::string(cpu::isa_name(isa_)),
                                  .notes = plan_.notes,
                                  .pool_workers = pool_.active_workers(),
                                  .most_pool_workers = pool_.workers(),
                                  .ram = plan_.ram(),
                                  .experts = shape().all_layer_count() * shape().mixture.experts,
                                  .expert_counts = {.cpu_misses = expert_uses_},
                                  .step_times = times_,
                                  .prefill_chunk = chunk_tokens_};
    if (reads_experts_from_file()) status.disk_experts = status.experts;
    for (const std::string& note : {workers_note_, chunk_note_}) {
      if (!note.empty()) status.notes.push_back(note);
    }
    return status;
  }

 private:
  [[nodiscard]] const model::Shape& shape() const { return loaded_.model.shape(); }

  // The file is checked afterwards, since a write to it shows in the mapping at once.
  void run(std::span<const backend::Row> rows, const auto& pass) {
    for (const backend::Row& row : rows) memory_.hold(row.sequence, row.position() + 1);
    pass();
    if (reads_experts_from_file()) loaded_.model.require_unchanged();
  }

  static void set_note(std::string& note, std::string text) {
    if (!text.empty() && text != note) log::warning("{}", text);
    note = std::move(text);
  }

  cpu::RamPlan plan_;
  uint64_t ram_bytes_;
  cpu::Isa isa_;
  cpu::HostModel loaded_;
  std::shared_ptr<const model::Tower> tower_;
  HostMemory tower_memory_;
  model::TowerWeights tower_weights_;
  cpu::SequenceMemory memory_;
  backend::RowChecker checker_;
  cpu::Copier copier_;
  backend::Pool pool_;
  std::unique_ptr<cpu::Pass> pass_;
  std::map<int, std::optional<PausedChunk>> paused_;  // by sequence
  int chunk_tokens_;
  std::string workers_note_;
  std::string chunk_note_;
  uint64_t expert_uses_ = 0;
  backend::StepTimes times_;
};

}  // namespace

std::unique_ptr<backend::Backend> open_cpu_backend(const model::Model& model,
                                                   const backend::BackendOptions& options,
                                                   const CpuPlan& cpus, const model::LoadProgress& progress,
                                                   std::vector<std::string> notes, cpu::Isa isa) {
  cpu::RamPlan plan = cpu::make_plan(model, options, static_cast<int>(cpus.workers.size()) + 1,
                                     std::min(options.ram_bytes, available_ram_bytes()));
  backend::require_ram(plan.total_bytes(), options.ram_bytes);
  for (const std::string& note : plan.notes) log::warning("{}", note);
  notes.insert(notes.end(), model.notes().begin(), model.notes().end());
  plan.notes.insert(plan.notes.begin(), notes.begin(), notes.end());

  const uint64_t mapped_bytes = plan.expert_home == ExpertStore::Home::file ? model.expert_bytes() : 0;
  const uint64_t tower_bytes = options.tower ? options.tower->bytes() : 0;
  const model::LoadContext load{cpus.allowed, progress, model.loaded_bytes() - mapped_bytes + tower_bytes};
  return std::make_unique<CpuBackend>(model, options, std::move(plan), load, cpus.workers, isa);
}

}  // namespace strata::cpu
