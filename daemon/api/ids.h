// Names for replies and their parts.
#pragma once

#include <fmt/core.h>

#include <random>
#include <string>

namespace strata::api {

// 96 random bits, in hexadecimal.
inline std::string unique_id() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}", random(), random(), random());
}

}  // namespace strata::api
