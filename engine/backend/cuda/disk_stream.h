// Brings experts from the file to the GPU for prefill, on a thread and a stream of its own. It reads into one
// pinned buffer while the link empties another.
#pragma once

#include <array>

#include "engine/backend/cuda/runtime.h"
#include "engine/backend/workers/expert_file.h"
#include "engine/base/platform/task_thread.h"

namespace strata::cuda {

class DiskStream {
 public:
  // `file` must outlive it.
  DiskStream(int ordinal, const backend::ExpertFile& file, const backend::ExpertSizes& sizes,
             const CpuSet& housekeeping);

  // The experts have one size, and their targets are in VRAM. The copies wait for `after`. Once the future is
  // ready `done` has been recorded behind them, or else it holds the disk's Error.
  std::future<void> send(std::vector<backend::ExpertRead> experts, cudaEvent_t after, cudaEvent_t done);

  // Waits for all that was sent.
  void finish();

 private:
  struct Buffer {
    MappedMemory memory;
    Event emptied = make_event(cudaEventBlockingSync);
  };

  void send_through_buffer(std::span<const backend::ExpertRead> experts);

  int ordinal_;
  const backend::ExpertFile& file_;
  const backend::ExpertSizes& sizes_;
  Stream stream_ = make_stream();
  std::array<Buffer, 2> buffers_;
  size_t buffered_ = 0;
  TaskThread thread_;  // Last, since its tasks use the rest.
};

}  // namespace strata::cuda
