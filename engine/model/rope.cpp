#include "engine/model/rope.h"

#include <algorithm>
#include <climits>
#include <cmath>
#include <numbers>

#include "engine/model/keys.h"

namespace strata::model {
namespace {

constexpr double kMostFactor = 1024;

// The pair, as a fraction, that turns so often within the original context.
double pair_that_turns(double turns, const Rope& rope, const Yarn& yarn) {
  return rope.size * std::log(yarn.original_context / (2 * std::numbers::pi * turns)) /
         (2 * std::log(rope.base));
}

double usual_magnitude(double factor) { return 1 + 0.1 * std::log(factor); }

}  // namespace

Yarn read_yarn(Keys& keys, int context, bool rounded, std::optional<double> asked_factor) {
  Yarn yarn{.original_context = context, .rounded = rounded};
  double magnitude = 1;
  if (keys.holds("rope.scaling.type", "yarn")) {
    yarn.factor = keys.positive("rope.scaling.factor");
    keys.require(yarn.factor >= 1 && yarn.factor <= kMostFactor, "rope.scaling.factor", "must be 1 to 1024");
    yarn.original_context = keys.count_or("rope.scaling.original_context_length", INT_MAX, context);
    yarn.beta_fast = keys.positive_or("rope.scaling.yarn_beta_fast", yarn.beta_fast);
    yarn.beta_slow = keys.positive_or("rope.scaling.yarn_beta_slow", yarn.beta_slow);
    yarn.rounded = keys.flag_or("rope.scaling.yarn_truncate", rounded);
    magnitude = keys.positive_or("rope.scaling.yarn_attn_factor", usual_magnitude(yarn.factor));
    keys.require(keys.positive_or("rope.scaling.yarn_ext_factor", 1) == 1, "rope.scaling.yarn_ext_factor",
                 "is not 1, which Strata does not support");
    keys.require(keys.positive_or("rope.scaling.yarn_log_multiplier", 0) == 0,
                 "rope.scaling.yarn_log_multiplier", "is set, which Strata does not support");
  }
  if (asked_factor && *asked_factor != yarn.factor) {
    yarn.factor = *asked_factor;
    magnitude = usual_magnitude(yarn.factor);
  }
  yarn.score_factor = magnitude * magnitude;
  return yarn;
}

std::vector<double> rope_frequencies(const Rope& rope, const std::optional<Yarn>& yarn) {
  std::vector<double> frequencies(rope.size / 2);
  for (int pair = 0; pair < std::ssize(frequencies); ++pair)
    frequencies[pair] = std::pow(rope.base, -2.0 * pair / rope.size);
  if (!yarn) return frequencies;

  double start = pair_that_turns(yarn->beta_fast, rope, *yarn);
  double end = pair_that_turns(yarn->beta_slow, rope, *yarn);
  start = std::max(yarn->rounded ? std::floor(start) : start, 0.0);
  end = std::min(yarn->rounded ? std::ceil(end) : end, rope.size - 1.0);
  if (end == start) end += 0.001;
  for (int pair = 0; pair < std::ssize(frequencies); ++pair) {
    const double slowed = std::clamp((pair - start) / (end - start), 0.0, 1.0);
    frequencies[pair] *= 1 - slowed + slowed / yarn->factor;
  }
  return frequencies;
}

}  // namespace strata::model
