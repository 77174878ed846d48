#include "engine/backend/cuda/expert_ram.h"

#include <algorithm>

#include "engine/base/log.h"
#include "engine/base/platform/headroom.h"
#include "engine/base/units.h"

namespace strata::cuda {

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
      cudaGetLastError();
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

const uint8_t* ExpertRam::address_on_gpu(backend::Slot slot) const {
  const auto holder =
      std::ranges::upper_bound(pinned_, slot, {}, [](const PinnedSlab& pinned) { return pinned.slab.end(); });
  return holder != pinned_.end() ? holder->on_gpu + (slot - holder->slab.start) : nullptr;
}

void ExpertRam::describe(backend::BackendStatus& status) const {
  status.ram = {{"experts", bytes()}, {"driver and buffers", kGpuWorkingRamBytes}};
  status.disk_bytes = file_.bytes_read();
  if (!pinning_note_.empty()) status.notes.push_back(pinning_note_);
}

}  // namespace strata::cuda
