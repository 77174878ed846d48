#include "engine/backend/cuda/disk_stream.h"

#include <algorithm>

namespace strata::cuda {

// A buffer is as large as a slab, which holds any expert and is at most 64 MiB unless one is larger.
DiskStream::DiskStream(int ordinal, const backend::ExpertFile& file, const backend::ExpertSizes& sizes,
                       const CpuSet& housekeeping)
    : ordinal_(ordinal), file_(file), sizes_(sizes), thread_(housekeeping) {
  for (Buffer& buffer : buffers_) buffer.memory = allocate_mapped(sizes.slab_bytes);
}

std::future<void> DiskStream::send(std::vector<backend::ExpertRead> experts, cudaEvent_t after,
                                   cudaEvent_t done) {
  return thread_.submit([this, experts = std::move(experts), after, done] {
    check(cudaSetDevice(ordinal_), "choose the GPU");
    await(stream_.get(), after);
    const size_t most = sizes_.slots_per_slab(sizes_.class_of(experts.front().expert));
    for (size_t first = 0; first < experts.size(); first += most)
      send_through_buffer(std::span(experts).subspan(first, std::min(most, experts.size() - first)));
    record(done, stream_.get());
  });
}

void DiskStream::finish() {
  thread_.flush();
  cuda::finish(stream_.get());
}

void DiskStream::send_through_buffer(std::span<const backend::ExpertRead> experts) {
  const Buffer& buffer = buffers_[buffered_++ % buffers_.size()];
  const size_t bytes = sizes_.bytes_of(experts.front().expert);
  std::vector<backend::ExpertRead> reads;
  for (const backend::ExpertRead& expert : experts)
    reads.push_back({expert.expert, buffer.memory.get() + reads.size() * bytes});
  sleep_until(buffer.emptied.get());
  file_.read(reads);
  for (size_t i = 0; i < reads.size(); ++i) start_copy(experts[i].to, reads[i].to, bytes, stream_.get());
  record(buffer.emptied.get(), stream_.get());
}

}  // namespace strata::cuda
