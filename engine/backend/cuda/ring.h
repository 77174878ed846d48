// The part of prefill's scratch memory that absent experts stream through, a round to each segment.
// The link fills segments as soon as they are free, so it runs ahead of the layer that needs them.
#pragma once

#include <deque>
#include <optional>

#include "engine/backend/cuda/device_model.h"
#include "engine/backend/cuda/disk_stream.h"
#include "engine/backend/expert_cache/ram_cache.h"

namespace strata::cuda {

class Ring {
 public:
  // Two for the link, which always has a round waiting, one for the kernels, and one that they are leaving.
  static constexpr size_t kSegments = 4;

  // Copies from RAM run on `uploads`, and the kernels that read the ring on the model's stream. The
  // references must outlive it.
  Ring(const DeviceModel& model, const backend::RamCache& ram, cudaStream_t uploads,
       const CpuSet& housekeeping);

  // Starts in kSegments * segment_bytes of new memory.
  void reset(uint8_t* memory, size_t segment_bytes);
  // For a chunk that has failed: forgets what was requested, and waits for the copies that are under way.
  void abandon();

  [[nodiscard]] int most_experts(int layer) const {
    return static_cast<int>(segment_bytes_ / model_.expert_layout(layer).bytes);
  }

  struct Fetch {
    backend::ExpertId expert;
    uint8_t* to = nullptr;  // a slot of the cache, for an expert that is in RAM; null takes room in the ring
  };

  // A round has up to most_experts. Rounds are used in the order of their requests. Returns where each expert
  // will be. The copies to slots are made even if the chunk is abandoned.
  std::vector<const uint8_t*> request(int layer, std::span<const Fetch> round);

  // The kernels that are enqueued between these two calls may read the next round. `acquire` waits for
  // the disk, and throws an Error if that fails.
  void acquire();
  // These two speak of that round's experts from RAM.
  [[nodiscard]] bool has_arrived() const;
  void await_arrival() const;
  void release();

 private:
  struct Segment {
    Event filled = make_event();
    Event filled_from_disk = make_event();
    std::future<void> read;  // valid if some of its experts come from the disk
    Event emptied = make_event();
  };

  void send_what_fits();
  void send(std::span<const Fetch> round, Segment& segment);

  const DeviceModel& model_;
  const backend::RamCache& ram_;
  cudaStream_t uploads_;
  std::array<Segment, kSegments> segments_;
  std::optional<DiskStream> disk_;  // unless RAM holds all the experts
  uint8_t* memory_ = nullptr;
  size_t segment_bytes_ = 0;
  std::deque<std::vector<Fetch>> waiting_;
  size_t sent_ = 0;
  size_t used_ = 0;
};

}  // namespace strata::cuda
