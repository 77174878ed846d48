#include "engine/base/platform/request_ram.h"

#include "engine/base/platform/headroom.h"
#include "kernels/portable.h"

namespace strata {

uint64_t RequestRam::left_beside(uint64_t held) const {
  constexpr uint64_t kStepBytes = 16 * kMiB;
  const uint64_t borrowable = borrowable_;
  const uint64_t beyond = held - std::min(held, kRequestRamBytes);
  return borrowable - std::min(round_up(beyond, kStepBytes), borrowable);
}

bool RamLease::resize(uint64_t bytes) {
  if (!ram_) return true;
  const bool needs_room = bytes > std::max(bytes_, assured_bytes_);
  uint64_t before = ram_->held_;
  uint64_t after = 0;
  do {
    after = before - bytes_ + bytes;
    if (needs_room && after > kRequestRamBytes && after - kRequestRamBytes > ram_->borrowable_) return false;
  } while (!ram_->held_.compare_exchange_weak(before, after));
  bytes_ = bytes;
  if (after > before && ram_->left_beside(after) < ram_->left_beside(before)) ram_->borrowed_more_();
  return true;
}

}  // namespace strata
