// Keeps one blob ready whose pages are already faulted in, so that saving a state only has to copy.
//
// Owned by the decode thread. The next blob is prepared on a housekeeping thread.
#pragma once

#include <future>

#include "engine/base/platform/task_thread.h"
#include "engine/serve/prompt_cache/blob.h"

namespace strata::serve {

class SpareBlob {
 public:
  SpareBlob(uint64_t bytes, const CpuSet& housekeeping) : bytes_(bytes), thread_(housekeeping) {}

  // As Blob::allocate. It never waits for the spare.
  std::optional<Blob> take();

 private:
  uint64_t bytes_;
  std::optional<Blob> spare_;  // the thread's until `prepared_` is ready
  std::future<void> prepared_;
  TaskThread thread_;  // Last, since its tasks use the rest.
};

}  // namespace strata::serve
