// The sizes that the kernels' fixed arrays are made for.
#pragma once

namespace strata {

inline constexpr int kMaxWindow = 8;  // rows in a decode step
inline constexpr int kMostExpertsUsed = 32;
inline constexpr int kMostStreams = 8;
inline constexpr int kMostTaps = 8;  // of a convolution

// The empty slots of one size in which a step may keep the experts that it fetches.
inline constexpr int kMostSpares = 128;

}  // namespace strata
