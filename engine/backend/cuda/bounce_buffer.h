// Moves bytes between scattered VRAM and ordinary RAM, by way of a pinned buffer.
//
// The driver would do that on one core, which is several times slower than the link, and slower still when it
// has to fault fresh pages in. Here all the cores share that part.
#pragma once

#include <functional>
#include <span>

#include "engine/backend/cuda/runtime.h"

namespace strata::cuda {

// Calls a job for each of 0 to count - 1, on many threads.
using RunJobs = std::function<void(int count, const std::function<void(int)>& job)>;

class BounceBuffer {
 public:
  // Stretches of VRAM that lie back to back in RAM.
  using Stretches = std::span<const std::span<uint8_t>>;

  // More than `bytes` are moved in several rounds.
  BounceBuffer(cudaStream_t stream, size_t bytes, RunJobs run_jobs);

  // Both follow the stream's earlier work, and return when all of it is done.
  void download(Stretches vram, std::span<uint8_t> ram);
  void upload(std::span<const uint8_t> ram, Stretches vram);

 private:
  void start_copies(Stretches vram, size_t from, size_t count, cudaMemcpyKind direction);
  void copy_in_ram(uint8_t* to, const uint8_t* from, size_t count) const;
  void each_huge_page(size_t count, const std::function<void(size_t first, size_t bytes)>& job) const;

  cudaStream_t stream_;
  size_t bytes_;
  RunJobs run_jobs_;
  MappedMemory buffer_;
};

}  // namespace strata::cuda
