#include "engine/base/platform/request_ram.h"

#include "engine/base/platform/headroom.h"

namespace strata {

uint64_t RequestRam::borrowed_for(uint64_t held) const {
  constexpr uint64_t kStepBytes = 16 * kMiB;
  const uint64_t beyond = held - std::min(held, kRequestRamBytes);
  return std::min((beyond + kStepBytes - 1) / kStepBytes * kStepBytes, borrowable_.load());
}

bool RamLease::resize(uint64_t bytes) {
  if (!ram_) return true;
  uint64_t before = ram_->held_;
  uint64_t after = 0;
  do {
    after = before - bytes_ + bytes;
    if (bytes > bytes_ && after > kRequestRamBytes && after - kRequestRamBytes > ram_->borrowable_)
      return false;
  } while (!ram_->held_.compare_exchange_weak(before, after));
  bytes_ = bytes;
  if (after > before && ram_->borrowed_for(after) > ram_->borrowed_for(before)) ram_->borrowed_more_();
  return true;
}

}  // namespace strata
