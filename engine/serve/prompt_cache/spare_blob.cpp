#include "engine/serve/prompt_cache/spare_blob.h"

#include <utility>

namespace strata::serve {

std::optional<Blob> SpareBlob::take() {
  if (prepared_.valid() && prepared_.wait_for(std::chrono::seconds(0)) != std::future_status::ready)
    return Blob::allocate(bytes_);
  std::optional<Blob> taken = std::exchange(spare_, std::nullopt);
  prepared_ = thread_.submit([this] {
    constexpr size_t kPageBytes = 4096;
    spare_ = Blob::allocate(bytes_);
    for (size_t at = 0; spare_ && at < bytes_; at += kPageBytes) spare_->bytes()[at] = 0;
  });
  return taken ? std::move(taken) : Blob::allocate(bytes_);
}

}  // namespace strata::serve
