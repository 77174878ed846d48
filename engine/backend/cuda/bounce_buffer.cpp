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
    start_copies(vram, from, count, cudaMemcpyDeviceToHost);
    // Faulting fresh pages in takes about as long as the link does, so it happens meanwhile.
    each_huge_page(count, [&](size_t first, size_t bytes) {
      for (size_t at = 0; at < bytes; at += kSmallPageBytes) ram[from + first + at] = 0;
    });
    finish(stream_);
    copy_in_ram(&ram[from], buffer_.get(), count);
  }
}

void BounceBuffer::upload(std::span<const uint8_t> ram, Stretches vram) {
  for (size_t from = 0; from < ram.size(); from += bytes_) {
    const size_t count = std::min(bytes_, ram.size() - from);
    copy_in_ram(buffer_.get(), &ram[from], count);
    start_copies(vram, from, count, cudaMemcpyHostToDevice);
    finish(stream_);
  }
}

// The buffer stands for `count` of the stretches' bytes, starting at `from`.
void BounceBuffer::start_copies(Stretches vram, size_t from, size_t count, cudaMemcpyKind direction) {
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
}

void BounceBuffer::copy_in_ram(uint8_t* to, const uint8_t* from, size_t count) const {
  each_huge_page(count, [&](size_t first, size_t bytes) { std::copy_n(from + first, bytes, to + first); });
}

// So that no two threads fault the same page in.
void BounceBuffer::each_huge_page(size_t count, const std::function<void(size_t, size_t)>& job) const {
  run_jobs_(static_cast<int>(ceil_div(count, kHugePageBytes)), [&](size_t page) {
    const size_t first = page * kHugePageBytes;
    job(first, std::min(kHugePageBytes, count - first));
  });
}

}  // namespace strata::cuda
