// What the decode thread is doing and has done. It publishes copies, so that no other thread ever has to
// call the back end or wait for a step.
#pragma once

#include <cstdint>
#include <mutex>
#include <optional>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/generate/generation.h"

namespace strata {

struct Totals {
  uint64_t completed = 0;
  uint64_t cancelled = 0;
  uint64_t failed = 0;
  uint64_t prompt_tokens = 0;
  uint64_t cached_tokens = 0;  // of the prompts' tokens
  uint64_t generated_tokens = 0;
  uint64_t drafted_tokens = 0;
  uint64_t accepted_tokens = 0;  // of the drafted ones
  double prompt_ms = 0;
  double generated_ms = 0;
};

struct Activity {
  BackendStatus backend;
  PromptCacheStatus prompt_cache;
  std::vector<Progress> batch;                // the running requests, oldest first
  bool draft_layer = false;                   // drafts come from it as well as from lookup
  std::optional<double> calibrated_fraction;  // while a calibration runs
  Totals totals;
  uint64_t updates = 0;  // at least one for each step, so it stands still only if the thread is idle or stuck
};

// Any thread may call it.
class ActivityBoard {
 public:
  template <class Change>
  void update(const Change& change) {
    const std::lock_guard lock(mutex_);
    change(activity_);
    ++activity_.updates;
  }

  [[nodiscard]] Activity read() const {
    const std::lock_guard lock(mutex_);
    return activity_;
  }

 private:
  mutable std::mutex mutex_;
  Activity activity_;
};

}  // namespace strata
