#include "engine/backend/cuda/bounce_buffer.h"

#include <algorithm>
#include <utility>

#include "engine/base/platform/memory.h"
#include "kernels/portable.h"

namespace strata::cuda {

BounceBuffer::BounceBuffer(cudaStream_t stream, size_t bytes, RunJobs run_jobs)
    : stream_(stream), bytes_(bytes), run_jobs_(std::move(run_jobs)), buffer_(allocate_mapped(bytes)) {}

void BounceBuffer::download(Stretches vram, std::span<uint8_t> ram) {
  for (size_t from = 0; from < ram.size(); from += bytes_) {
    const size_t count = std::min(bytes_, ram.size() - from);
    cross_link(vram, from, count, cudaMemcpyDeviceToHost);
    copy_in_ram(&ram[from], buffer_.get(), count);
  }
}

void BounceBuffer::upload(std::span<const uint8_t> ram, Stretches vram) {
  for (size_t from = 0; from < ram.size(); from += bytes_) {
    const size_t count = std::min(bytes_, ram.size() - from);
    copy_in_ram(buffer_.get(), &ram[from], count);
    cross_link(vram, from, count, cudaMemcpyHostToDevice);
  }
}

// The buffer stands for `count` of the stretches' bytes, starting at `from`.
void BounceBuffer::cross_link(Stretches vram, size_t from, size_t count, cudaMemcpyKind direction) {
  size_t end = 0;
  for (const std::span<uint8_t> stretch : vram) {
    const size_t start = std::exchange(end, end + stretch.size());
    const size_t first = std::max(start, from);
    const size_t last = std::min(end, from + count);
    if (first >= last) continue;
    uint8_t* source = stretch.data() + (first - start);
    uint8_t* target = buffer_.get() + (first - from);
    if (direction == cudaMemcpyHostToDevice) std::swap(source, target);
    check(cudaMemcpyAsync(target, source, last - first, direction, stream_), "copy between VRAM and RAM");
  }
  finish(stream_);
}

// A huge page at a time, so that no two threads fault the same one in.
void BounceBuffer::copy_in_ram(uint8_t* to, const uint8_t* from, size_t count) const {
  run_jobs_(static_cast<int>(ceil_div(count, kHugePageBytes)), [&](size_t page) {
    const size_t at = page * kHugePageBytes;
    std::copy_n(from + at, std::min(kHugePageBytes, count - at), to + at);
  });
}

}  // namespace strata::cuda
