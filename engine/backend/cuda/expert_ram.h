// The RAM that holds experts for the GPU and the CPU workers, pinned as far as the driver allows.
#pragma once

#include "engine/backend/cuda/runtime.h"
#include "engine/backend/expert_cache/ram_slabs.h"
#include "engine/backend/expert_cache/slot_table.h"
#include "engine/backend/status.h"
#include "engine/backend/workers/expert_file.h"

namespace strata::cuda {

class ExpertRam {
 public:
  // `model` must outlive this.
  ExpertRam(const model::Model& model, std::vector<backend::RamSlab> slabs)
      : file_(model), slabs_(std::move(slabs)), memory_(slabs_.back().end()) {}

  [[nodiscard]] uint64_t bytes() const { return memory_.size(); }
  [[nodiscard]] const backend::ExpertFile& file() const { return file_; }

  // Reads the first experts into their slots, and pins the memory.
  void load(std::span<const backend::Placed> experts, const model::LoadContext& load);

  [[nodiscard]] uint8_t* address(backend::Slot slot) const { return memory_.data() + slot; }
  // Null for kNoSlot, and for a slot that is not pinned.
  [[nodiscard]] const uint8_t* address_on_gpu(backend::Slot slot) const;
  [[nodiscard]] bool any_pinned() const { return !pinned_.empty(); }

  // Adds its use of RAM, and the notes.
  void describe(backend::BackendStatus& status) const;

 private:
  struct PinnedSlab {
    backend::RamSlab slab;
    Pinning pinning;
    const uint8_t* on_gpu;
  };

  void pin();

  backend::ExpertFile file_;
  std::vector<backend::RamSlab> slabs_;
  HostMemory memory_;
  std::vector<PinnedSlab> pinned_;
  std::string pinning_note_;
};

}  // namespace strata::cuda
