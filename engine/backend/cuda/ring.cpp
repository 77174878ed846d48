#include "engine/backend/cuda/ring.h"

namespace strata::cuda {

Ring::Ring(const DeviceModel& model, const backend::RamCache& ram, cudaStream_t uploads,
           const CpuSet& housekeeping)
    : model_(model), ram_(ram), uploads_(uploads) {
  if (!ram.holds_all())
    disk_.emplace(model.gpu().ordinal(), model.expert_ram().file(), ram.sizes(), housekeeping);
}

void Ring::reset(uint8_t* memory, size_t segment_bytes) {
  memory_ = memory;
  segment_bytes_ = segment_bytes;
  sent_ = used_ = 0;
}

void Ring::abandon() {
  waiting_.clear();
  for (Segment& segment : segments_) segment.read = {};
  if (disk_) disk_->finish();
  finish(uploads_);
}

std::vector<const uint8_t*> Ring::request(int layer, std::span<const Fetch> round) {
  const size_t bytes = model_.expert_layout(layer).bytes;
  uint8_t* segment = memory_ + (sent_ + waiting_.size()) % kSegments * segment_bytes_;
  std::vector<Fetch>& in_ring = waiting_.emplace_back();
  std::vector<const uint8_t*> addresses;
  for (const auto& [expert, slot] : round) {
    if (slot != nullptr) {
      start_copy(slot, model_.expert_ram().address(ram_.slot_of(expert)), bytes, uploads_);
    } else {
      in_ring.push_back({expert, segment + in_ring.size() * bytes});
    }
    addresses.push_back(slot != nullptr ? slot : in_ring.back().to);
  }
  send_what_fits();
  return addresses;
}

bool Ring::has_arrived() const {
  return cudaEventQuery(segments_[used_ % kSegments].filled.get()) == cudaSuccess;
}

void Ring::await_arrival() const { finish(segments_[used_ % kSegments].filled.get()); }

void Ring::acquire() {
  Segment& segment = segments_[used_ % kSegments];
  await(model_.gpu().stream(), segment.filled.get());
  if (!segment.read.valid()) return;
  segment.read.get();
  await(model_.gpu().stream(), segment.filled_from_disk.get());
}

void Ring::release() {
  record(segments_[used_++ % kSegments].emptied.get(), model_.gpu().stream());
  send_what_fits();
}

void Ring::send_what_fits() {
  for (; !waiting_.empty() && sent_ < used_ + kSegments; waiting_.pop_front(), ++sent_)
    send(waiting_.front(), segments_[sent_ % kSegments]);
}

void Ring::send(std::span<const Fetch> round, Segment& segment) {
  std::vector<backend::ExpertRead> from_disk;
  for (const auto& [expert, to] : round) {
    if (ram_.slot_of(expert) == backend::kNoSlot) from_disk.push_back({expert, to});
  }
  if (disk_ && !from_disk.empty())
    segment.read = disk_->send(std::move(from_disk), segment.emptied.get(), segment.filled_from_disk.get());

  await(uploads_, segment.emptied.get());
  for (size_t first = 0, end = 1; first < round.size(); first = end++) {
    // Where RAM holds all the experts they are in order, so neighbours make one copy.
    while (ram_.holds_all() && end < round.size() && round[end].expert == round[end - 1].expert + 1) ++end;
    const auto& [expert, to] = round[first];
    if (const backend::Slot slot = ram_.slot_of(expert); slot != backend::kNoSlot)
      start_copy(to, model_.expert_ram().address(slot), (end - first) * ram_.sizes().bytes_of(expert),
                 uploads_);
  }
  record(segment.filled.get(), uploads_);
}

}  // namespace strata::cuda
