// Sizes in bytes.
#pragma once

#include <cstdint>
#include <string>

namespace strata {

inline constexpr uint64_t kKiB = 1024;
inline constexpr uint64_t kMiB = 1024 * kKiB;
inline constexpr uint64_t kGiB = 1024 * kMiB;

// For people: "512 B", "61.2 GiB".
std::string format_bytes(uint64_t bytes);

}  // namespace strata
