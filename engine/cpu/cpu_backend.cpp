#include "engine/cpu/cpu_backend.h"

#include <algorithm>

#include "engine/base/error.h"
#include "engine/base/log.h"
#include "engine/cpu/plan.h"
#include "engine/cpu/step.h"

namespace strata {
namespace {

std::vector<cpu::Sequence> make_sequences(const Shape& shape, const cpu::Plan& plan,
                                          const HostMemory& memory) {
  Arena state(memory.data());
  Arena cache(memory.data() + plan.state_bytes);
  std::vector<cpu::Sequence> sequences;
  sequences.reserve(plan.sequences);
  for (int i = 0; i < plan.sequences; ++i) sequences.emplace_back(shape, plan.limits.context, state, cache);
  return sequences;
}

class CpuBackend final : public Backend {
 public:
  CpuBackend(const Model& model, cpu::Plan plan, const WeightReader& reader, const CpuSet& workers,
             cpu::Isa isa)
      : plan_(std::move(plan)),
        isa_(isa),
        loaded_(model, reader),
        sequence_memory_(plan_.state_bytes + plan_.cache_bytes),
        sequences_(make_sequences(model.shape(), plan_, sequence_memory_)),
        lengths_(plan_.sequences),
        pool_(workers),
        step_(loaded_, sequences_, plan_.limits, pool_, isa) {}

  void decode(std::span<const Row> window) override {
    run(window, kMaxWindow);
    decoded_rows_ += window.size();
  }

  void prefill(std::span<const Row> chunk) override { run(chunk, plan_.chunk_tokens); }

  [[nodiscard]] int context() const override { return plan_.limits.context; }
  [[nodiscard]] int chunk_tokens() const override { return plan_.chunk_tokens; }

  [[nodiscard]] BackendStatus status() const override {
    const Shape& shape = loaded_.model.shape();
    return {.device = "cpu",
            .cpu_kernels = std::string(cpu::isa_name(isa_)),
            .notes = plan_.notes,
            .pool_workers = pool_.active_workers(),
            .ram = plan_.ram,
            .experts = shape.layer_count() * shape.mixture.experts,
            .expert_counts = {.cpu_misses = decoded_rows_ * shape.layer_count() * shape.mixture.used}};
  }

 private:
  void run(std::span<const Row> rows, int most) {
    if (rows.empty() || std::ssize(rows) > most)
      throw Error("a step takes 1 to {} rows, not {}", most, rows.size());
    for (const Row& row : rows) admit(row);
    step_.run(rows);
  }

  // The step indexes memory by what a row says.
  void admit(const Row& row) {
    const int vocabulary = loaded_.model.shape().vocabulary;
    if (row.sequence < 0 || row.sequence >= plan_.sequences) {
      throw Error("there is no sequence {}: the back end holds {}", row.sequence, plan_.sequences);
    }
    int& length = lengths_[row.sequence];
    if (row.position() != 0 && row.position() != length) {
      throw Error("position {} does not follow the {} tokens of sequence {}", row.position(), length,
                  row.sequence);
    }
    if (row.position() >= context()) throw Error("the context of {} tokens is full", context());
    if (row.token() < 0 || row.token() >= vocabulary) {
      throw Error("the token {} is outside the vocabulary of {}", row.token(), vocabulary);
    }
    if (row.readout != nullptr && !row.readout->logits.empty() &&
        std::ssize(row.readout->logits) < vocabulary) {
      throw Error("there is room for {} logits, but the model gives {}", row.readout->logits.size(),
                  vocabulary);
    }
    length = row.position() + 1;
  }

  cpu::Plan plan_;
  cpu::Isa isa_;
  cpu::LoadedModel loaded_;
  HostMemory sequence_memory_;
  std::vector<cpu::Sequence> sequences_;
  std::vector<int> lengths_;
  Pool pool_;
  cpu::Step step_;
  uint64_t decoded_rows_ = 0;
};

}  // namespace

std::unique_ptr<Backend> open_cpu_backend(const Model& model, const BackendOptions& options,
                                          const CpuPlan& cpus, const LoadProgress& progress,
                                          std::vector<std::string> notes, cpu::Isa isa) {
  CpuSet workers = cpus.workers;
  if (const auto asked = options.placement.pool_workers; asked > std::ssize(workers)) {
    notes.push_back(fmt::format("the pool has {} workers, not {}, since there are no more cores",
                                workers.size(), *asked));
    log::warning("{}", notes.back());
  } else if (asked) {
    workers.resize(*asked);
  }

  cpu::Plan plan =
      cpu::make_plan(model, options, static_cast<int>(workers.size()) + 1, available_ram_bytes());
  require_ram(plan.total_bytes());
  for (const std::string& note : plan.notes) log::warning("{}", note);
  plan.notes.insert(plan.notes.begin(), notes.begin(), notes.end());

  const WeightReader reader(cpus.allowed, progress, model.loaded_bytes());
  return std::make_unique<CpuBackend>(model, std::move(plan), reader, workers, isa);
}

}  // namespace strata
