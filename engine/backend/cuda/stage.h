// One card with its run of the layers: their dense weights, their part of every sequence, their expert cache
// and the link that fills it.
#pragma once

#include "engine/backend/cuda/copier.h"
#include "engine/backend/cuda/decoder.h"
#include "engine/backend/cuda/prefiller.h"
#include "engine/backend/cuda/stage_plan.h"

namespace strata::cuda {

class Stage {
 public:
  // What all the stages share. The first three must outlive them.
  struct Shared {
    const RamWeights& in_ram;
    backend::RowChecker& checker;
    const CpuPlan& cpus;
    const backend::BackendOptions& options;
    const model::LoadContext& load;
    RunJobs run_jobs;  // for the copier
  };

  // Loads the dense weights, and captures the graphs. `previous` is null for the first stage.
  Stage(const Gpu& gpu, StagePlan plan, const Shared& shared, const Decoder* previous);
  // Call it once every stage is made, since their dense weights pass through RAM.
  void load_experts(const model::LoadContext& load);

  [[nodiscard]] const DeviceModel& model() const { return model_; }
  [[nodiscard]] backend::CpuExpertServer::Client as_client() const;
  [[nodiscard]] backend::Residency& residency() { return residency_; }
  [[nodiscard]] VramPool& pool() { return pool_; }
  [[nodiscard]] Copier& copier() { return copier_; }
  [[nodiscard]] Decoder& decoder() { return decoder_; }
  [[nodiscard]] backend::MissSplit& split() { return split_; }
  [[nodiscard]] Prefiller& prefiller() { return *prefiller_; }  // after set_prefill

  // Makes room for the rows, and gives the cache whatever a prompt or a conversation has left.
  void prepare(std::span<const backend::Row> window);
  [[nodiscard]] backend::Division division() const;
  [[nodiscard]] bool pcie_only() const;

  // See Prefiller::read.
  bool read(std::span<const backend::Row> chunk, const backend::Pause& pause);
  // See Borrow.
  uint8_t* borrow(size_t bytes);

  // What its budget has room for.
  struct CacheRoom {
    uint64_t experts;
    uint64_t bytes;
  };
  [[nodiscard]] CacheRoom cache_room() const;
  void set_placement(const backend::Placement& placement);

  [[nodiscard]] backend::ChunkPlan plan_chunk(std::optional<int> asked) const {
    return backend::plan_chunk(plan_.needs, plan_.vram, asked);
  }
  [[nodiscard]] const backend::ChunkPlan& chunk() const { return plan_.vram.chunk; }
  // `server` must outlive every `read`.
  void set_prefill(const backend::ChunkPlan& chunk, bool fused, backend::CpuExpertServer& server);

  // See status_of_cards.
  [[nodiscard]] backend::BackendStatus status() const;

 private:
  [[nodiscard]] Head* head() { return head_ ? &*head_ : nullptr; }
  [[nodiscard]] backend::Decision choose_fused(bool asked) const;
  [[nodiscard]] backend::Decision prefetch_one() const;

  const CpuPlan& cpus_;
  StagePlan plan_;
  DeviceModel model_;
  SlabMemory slabs_;
  backend::Residency residency_;
  VramPool pool_;
  Copier copier_;
  std::optional<Head> head_;  // on the last card
  Decoder decoder_;
  std::unique_ptr<Prefiller> prefiller_;
  backend::Placement placement_;
  bool quantized_prefill_ = false;  // pf-fused as it is set, whether or not the fused kernel can run
  backend::Decision fused_;
  backend::MissSplit split_;
};

// In the order of their layers.
using Stages = std::span<const OnGpu<Stage>>;

}  // namespace strata::cuda
