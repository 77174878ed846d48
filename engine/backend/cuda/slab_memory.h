// The expert cache's VRAM, which is mapped slab by slab, and the tables that tell the GPU where experts are.
#pragma once

#include "engine/backend/cuda/expert_ram.h"
#include "engine/backend/cuda/paged_range.h"
#include "engine/backend/expert_cache/cache_memory.h"

namespace strata::cuda {

class SlabMemory final : public backend::CacheMemory {
 public:
  // `ram` must outlive it.
  SlabMemory(int ordinal, const ExpertRam& ram, backend::ExpertSizes sizes, int most_slabs);

  // Null for kNoSlot.
  [[nodiscard]] uint8_t* address(backend::Slot slot) const {
    return slot != backend::kNoSlot ? range_.data() + slot : nullptr;
  }
  // In VRAM, by ExpertId: each expert's address there, or null. Its address in pinned RAM is in the same way
  // in a second table, which follows the first.
  [[nodiscard]] const uint8_t** table() const { return reinterpret_cast<const uint8_t**>(tables_.get()); }
  [[nodiscard]] const uint8_t** pinned_table() const { return table() + sizes_.experts(); }

  // For copies from RAM. One thread at a time.
  [[nodiscard]] cudaStream_t upload_stream() const { return uploads_.get(); }

  int resize(int slabs) override;
  void copy(std::span<const backend::Placed> experts) override;
  void start_copy(std::span<const backend::Placed> experts, uint64_t batch,
                  std::atomic<uint64_t>& landed) override;
  void check() override;
  void fill_ram(std::span<const backend::Placed> experts, backend::ReadPriority priority) override;

 private:
  struct Announcement {
    std::atomic<uint64_t>* landed;
    uint64_t batch;
  };

  void upload(backend::Placed placed);

  int ordinal_;
  const ExpertRam& ram_;
  backend::ExpertSizes sizes_;
  PagedRange range_;
  int mapped_ = 0;
  DeviceMemory tables_;
  Stream uploads_ = make_stream();
  Stream downloads_ = make_stream();
  Event downloaded_ = make_event(cudaEventBlockingSync);
  Announcement announcement_{};
};

}  // namespace strata::cuda
