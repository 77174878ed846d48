// The shares of a memory budget that the weights do not get. The planners and `stratactl pull` go by them.
#pragma once

#include <algorithm>
#include <cstdint>
#include <optional>

#include "engine/base/units.h"

namespace strata {

// The desktop keeps room to open a window.
inline constexpr uint64_t kVramHeadroomBytes = 512 * kMiB;

// Pinned RAM cannot be swapped out, so a browser or a compiler that starts later gets only this.
constexpr uint64_t ram_headroom_bytes(uint64_t available) {
  return std::min(available / 4, std::clamp(available / 16, 2 * kGiB, 4 * kGiB));
}

// What the requests under way are sure of. One with a full context takes about 30 MiB while it is read.
inline constexpr uint64_t kRequestRamBytes = 96 * kMiB;
// That, the program and its tokenizer.
inline constexpr uint64_t kDaemonRamBytes = kRequestRamBytes + 96 * kMiB;
// With a GPU: the driver, and the buffers for steps, prefill, the disk and the prompt cache's copies.
inline constexpr uint64_t kGpuWorkingRamBytes = 640 * kMiB;

// What the prompt cache is sure of. The weights come first, so a large `asked` is planned for only in part.
constexpr uint64_t prompt_cache_share_bytes(uint64_t ram_budget, std::optional<uint64_t> asked) {
  return asked ? std::min(*asked, ram_budget / 4) : ram_budget / 20;
}

// Where RAM is short, it still keeps copies of some of VRAM's experts, in up to a quarter of its slots. Each
// puts another on the disk: on a simulated trace of Flash with 32 GB, one in 8 costs 19% more reads.
inline constexpr int kVramExpertsPerReserved = 32;
inline constexpr int kRamSlotsPerReserved = 4;

}  // namespace strata
