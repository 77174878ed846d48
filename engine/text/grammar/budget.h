// What keeps compiling a schema quick and small. docs/structured-output.md states these.
#pragma once

#include <algorithm>
#include <cstddef>
#include <cstdint>
#include <limits>

#include "engine/base/error.h"

namespace strata::grammar {

inline constexpr uint32_t kUnlimited = std::numeric_limits<uint32_t>::max();  // As a length or a count.

struct Counts {
  uint32_t least = 0;
  uint32_t most = kUnlimited;

  void narrow(Counts other) { *this = {std::max(least, other.least), std::min(most, other.most)}; }
};

inline constexpr size_t kMaxSchemaBytes = size_t{1} << 20;
inline constexpr int kMaxChain = 64;  // Of $ref, anyOf and their like, and of a pattern's groups.
inline constexpr size_t kMaxAutomatonStates = 20'000;  // For one string or number.

// Patterns and combinations of schemas can multiply, so the work itself is counted. A step makes at most
// one node of the grammar.
class Budget {
 public:
  static constexpr size_t kSteps = 2'000'000;

  Budget() = default;
  static Budget of(size_t steps) { return {steps, nullptr}; }
  // For many schemas, each of which takes a part().
  static Budget pool() { return {kParts * kSteps, nullptr}; }
  // For an attempt that may fail by itself. It is charged to the pool alone, and leaves most of that to
  // others.
  Budget part() {
    Budget& pool = pool_ != nullptr ? *pool_ : *this;
    return {pool.left() / kParts, &pool};
  }

  void spend(size_t steps) {
    if (pool_ != nullptr) pool_->spent_ += std::min(steps, left());
    spent_ += steps;
    if (spent_ > limit_) {
      throw Error("the schema takes more than {} steps to compile; simplify its patterns or unions", limit_);
    }
  }

 private:
  static constexpr size_t kParts = 4;

  Budget(size_t limit, Budget* pool) : limit_(limit), pool_(pool) {}
  [[nodiscard]] size_t left() const { return limit_ - std::min(spent_, limit_); }

  size_t limit_ = kSteps;
  size_t spent_ = 0;
  Budget* pool_ = nullptr;
};

}  // namespace strata::grammar
