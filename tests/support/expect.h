// What the back ends' GoogleTest programs share.
#pragma once

#include <gtest/gtest.h>

#include <algorithm>
#include <cstdio>

#include "tests/support/logits.h"

namespace strata::test {

// Also prints the difference, since the margin is worth knowing.
inline void expect_within(const Difference& limit, std::span<const float> actual,
                          std::span<const float> expected) {
  const Difference found = difference(actual, expected);
  EXPECT_LE(found.largest, limit.largest);
  EXPECT_LE(found.rms, limit.rms);
  std::printf("largest difference %.5f, rms %.6f\n", found.largest, found.rms);
}

// Names each test of a suite for its architecture.
inline const auto kNamed = [](const auto& info) {
  std::string name = info.param;
  std::ranges::replace(name, '-', '_');
  return name;
};

}  // namespace strata::test
