#include "daemon/watchdog.h"

#include <algorithm>
#include <utility>

#include "daemon/notify.h"

namespace strata {
namespace {

// The last look of a period would come too late, so the one before it decides.
constexpr int kLooksPerPeriod = 4;

}  // namespace

Watchdog::Watchdog(Loop& loop, Engine& engine) : engine_(engine), timer_(loop, [this] { look(); }) {}

void Watchdog::start() {
  const std::optional<std::chrono::milliseconds> period = notify::watchdog_period();
  if (!period) return;
  look_period_ = std::max(*period / kLooksPerPeriod, std::chrono::milliseconds(1));
  timer_.start(look_period_);
}

void Watchdog::look() {
  const std::optional<uint64_t> pulse = engine_.pulse();
  if (std::exchange(last_pulse_, pulse) != pulse || !pulse) {
    still_looks_ = 0;
    notify::feed_watchdog();
  } else if (++still_looks_ == kLooksPerPeriod - 1) {
    engine_.abandon(fmt::format("the GPU or a thread has stalled: the engine has not advanced for {:g} s",
                                std::chrono::duration<double>(look_period_ * still_looks_).count()));
  }
}

}  // namespace strata
