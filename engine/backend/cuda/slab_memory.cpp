#include "engine/backend/cuda/slab_memory.h"

#include "engine/backend/cuda/driver.h"
#include "engine/backend/cuda/gpu.h"

namespace strata::cuda {

SlabMemory::SlabMemory(int ordinal, const ExpertRam& ram, backend::ExpertSizes sizes, int most_slabs)
    : ordinal_(ordinal),
      ram_(ram),
      sizes_(std::move(sizes)),
      range_(ordinal, most_slabs, sizes_.slab_bytes),
      tables_(allocate_device(2 * sizeof(void*) * sizes_.experts())) {}

int SlabMemory::resize(int slabs) {
  const int before = mapped_;
  while (mapped_ < slabs && range_.map(mapped_)) ++mapped_;
  for (const int kept = mapped_ < slabs ? before : slabs; mapped_ > kept;) range_.unmap(--mapped_);
  return mapped_;
}

void SlabMemory::upload(backend::Placed placed) {
  cuda::start_copy(address(placed.slot), ram_.address(placed.from), sizes_.bytes_of(placed.expert),
                   upload_stream());
}

void SlabMemory::copy(std::span<const backend::Placed> experts) {
  for (const backend::Placed& placed : experts) upload(placed);
  finish(upload_stream());
}

void SlabMemory::start_copy(std::span<const backend::Placed> experts, uint64_t batch,
                            std::atomic<uint64_t>& landed) {
  cuda::check(cudaSetDevice(ordinal_), "choose the GPU");
  for (const backend::Placed& placed : experts) {
    upload(placed);
    const auto entry = reinterpret_cast<CUdeviceptr>(table() + placed.expert);
    cuda::check(static_cast<cudaError_t>(driver().write_value(
                    upload_stream(), entry, reinterpret_cast<CUdeviceptr>(address(placed.slot)), 0)),
                "enter an expert in the table");
  }
  announcement_ = {&landed, batch};
  const auto announce = [](void* data) {
    name_callback_thread();
    const Announcement announcement = *static_cast<const Announcement*>(data);
    announcement.landed->store(announcement.batch, std::memory_order_release);
  };
  cuda::check(cudaLaunchHostFunc(upload_stream(), announce, &announcement_), "queue a host callback");
}

void SlabMemory::check() {
  if (const cudaError_t status = cudaStreamQuery(upload_stream()); status != cudaErrorNotReady) {
    cuda::check(status, "copy experts to the GPU");
  }
}

// The file comes first, so that no copy is under way if it fails.
void SlabMemory::fill_ram(std::span<const backend::Placed> experts, backend::ReadPriority priority) {
  std::vector<backend::ExpertRead> reads;
  for (const backend::Placed& placed : experts) {
    if (placed.from == backend::kNoSlot) reads.push_back({placed.expert, ram_.address(placed.slot)});
  }
  priority == backend::ReadPriority::background ? ram_.file().read_in_background(reads)
                                                : ram_.file().read(reads);
  if (reads.size() == experts.size()) return;

  cuda::check(cudaSetDevice(ordinal_), "choose the GPU");
  for (const auto& [expert, slot, from] : experts) {
    if (from != backend::kNoSlot)
      cuda::start_copy(ram_.address(slot), address(from), sizes_.bytes_of(expert), downloads_.get());
  }
  record(downloaded_.get(), downloads_.get());
  sleep_until(downloaded_.get());
}

}  // namespace strata::cuda
