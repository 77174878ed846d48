// Keeps slow masks off the decode thread. A mask that takes more than a little work is finished on a thread
// of its own, on the housekeeping CPUs, while the other requests go on.
//
// Owned by the decode thread.
#pragma once

#include <chrono>
#include <cstddef>
#include <future>
#include <thread>

#include "engine/text/grammar/constraint.h"

namespace strata::serve {

// What the decode thread spends on one mask: about 0.3 ms, or 5% of a step on a GPU.
inline constexpr size_t kInlineMaskWork = 80'000;

class MaskWorker {
 public:
  // Whether the constraint's next mask is there, after waiting for up to `timeout`. Until it is, nothing
  // else may use the constraint, which must outlive this. Throws what the constraint throws.
  bool ready(grammar::Constraint& constraint, std::chrono::milliseconds timeout);

 private:
  std::future<void> done_;
  std::jthread thread_;
};

}  // namespace strata::serve
