#include "engine/backend/cuda/expert_ram.h"

#include <algorithm>

#include "engine/backend/ram_budget.h"
#include "engine/base/log.h"
#include "engine/base/platform/headroom.h"
#include "engine/base/units.h"

namespace strata::cuda {
namespace {

// The dense weights pass through RAM before the experts take it.
std::vector<backend::RamSlab> plan(const model::Model& model, uint64_t budget_bytes, uint64_t tower_bytes) {
  budget_bytes = std::min(budget_bytes, available_ram_bytes());
  const uint64_t other_bytes = model.embedding_bytes() + tower_bytes + kGpuWorkingRamBytes;
  std::vector<backend::RamSlab> slabs = backend::plan_ram_slabs(
      backend::expert_sizes(model), budget_bytes - std::min(budget_bytes, other_bytes));
  backend::require_ram(std::max(other_bytes + slabs.back().end(), model.dense_bytes() + kGpuWorkingRamBytes),
                       budget_bytes);
  return slabs;
}

}  // namespace

ExpertRam::ExpertRam(const model::Model& model, uint64_t budget_bytes, uint64_t tower_bytes)
    : model_(model),
      file_(model),
      slabs_(plan(model, budget_bytes, tower_bytes)),
      memory_(slabs_.back().end()) {}

void ExpertRam::load(std::span<const backend::Placed> experts, const model::LoadContext& load) {
  std::vector<backend::ExpertRead> reads;
  for (const backend::Placed& placed : experts) reads.push_back({placed.expert, address(placed.slot)});
  file_.load(reads, load);
  pin();
}

void ExpertRam::pin() {
  for (const backend::RamSlab& slab : slabs_) {
    if (slab.bytes == 0) continue;
    if (const cudaError_t status = cudaHostRegister(address(slab.start), slab.bytes, cudaHostRegisterMapped);
        status != cudaSuccess) {
      leave_room_to_pin();
      pinning_note_ = fmt::format(
          "the driver pins only {} of the experts' {} of RAM ({}), so the CPU computes every miss in the "
          "rest",
          format_bytes(pinned_.empty() ? 0 : pinned_.back().slab.end()), format_bytes(bytes()),
          cudaGetErrorString(status));
      return log::warning("{}", pinning_note_);
    }
    Pinning pinning(address(slab.start));
    void* on_gpu = nullptr;
    check(cudaHostGetDevicePointer(&on_gpu, pinning.get(), 0), "map pinned RAM");
    pinned_.push_back({slab, std::move(pinning), static_cast<const uint8_t*>(on_gpu)});
  }
}

// The buffers that are made later count against the same limit of the driver's.
void ExpertRam::leave_room_to_pin() {
  constexpr size_t kRoomBytes = 256 * kMiB;
  void* room = nullptr;
  while (!pinned_.empty() && cudaHostAlloc(&room, kRoomBytes, cudaHostAllocMapped) != cudaSuccess)
    pinned_.pop_back();
  cudaFreeHost(room);
  cudaGetLastError();
}

const uint8_t* ExpertRam::address_on_gpu(backend::Slot slot) const {
  const auto holder =
      std::ranges::upper_bound(pinned_, slot, {}, [](const PinnedSlab& pinned) { return pinned.slab.end(); });
  return holder != pinned_.end() ? holder->on_gpu + (slot - holder->slab.start) : nullptr;
}

void ExpertRam::describe(backend::BackendStatus& status) const {
  status.ram = {{"embedding", model_.embedding_bytes()},
                {"experts", bytes()},
                {"driver and buffers", kGpuWorkingRamBytes}};
  status.disk_bytes = file_.bytes_read();
  if (!pinning_note_.empty()) status.notes.push_back(pinning_note_);
}

}  // namespace strata::cuda
