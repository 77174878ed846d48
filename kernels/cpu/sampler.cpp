#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cassert>
#include <functional>
#include <limits>

namespace strata::cpu {
namespace {

using sampling::index_of;
using sampling::rank;
using sampling::value_of;

constexpr float kDropped = -std::numeric_limits<float>::infinity();

bool all_finite(std::span<const float> values) {
  uint32_t largest = 0;
  for (const float value : values) largest = std::max(largest, same_bits<uint32_t>(value) & 0x7FFFFFFF);
  return std::isfinite(same_bits<float>(largest));
}

// The ranks of the `count` best values above `floor`, in no order. One comparison turns most values away.
std::span<uint64_t> best_ranks(std::span<const float> values, size_t count, float floor,
                               std::span<uint64_t> space) {
  size_t kept = 0;
  const auto keep_best = [&] {
    std::nth_element(space.data(), &space[count - 1], space.data() + kept, std::greater{});
    kept = count;
    floor = value_of(space[count - 1]);  // A later value that only equals it has the lower rank.
  };
  for (size_t i = 0; i < values.size(); ++i) {
    if (!(values[i] > floor)) continue;
    space[kept++] = rank(values[i], static_cast<int>(i));
    if (kept == 2 * count) keep_best();
  }
  if (kept > count) keep_best();
  return space.first(kept);
}

// The fewest best ranks that have top_p of all the ranks' mass, in no order. Halving needs no sort.
template <class Mass>
std::span<uint64_t> nucleus(std::span<uint64_t> ranks, float top_p, const Mass& mass_of) {
  const auto total = [&](size_t first, size_t last) {
    uint64_t sum = 0;
    for (size_t i = first; i < last; ++i) sum += mass_of(ranks[i]);
    return sum;
  };
  uint64_t missing = sampling::nucleus_mass(total(0, ranks.size()), top_p);
  size_t too_few = 0;
  size_t enough = ranks.size();
  while (enough - too_few > 1) {
    const size_t middle = (too_few + enough) / 2;
    std::nth_element(&ranks[too_few], &ranks[middle], ranks.data() + enough, std::greater{});
    if (const uint64_t mass = total(too_few, middle); mass >= missing) {
      enough = middle;
    } else {
      missing -= mass;
      too_few = middle;
    }
  }
  return ranks.first(enough);
}

Token draw(std::span<const float> logits, const Sampler& sampler, int position, std::span<uint64_t> space) {
  const std::span<uint64_t> winner = best_ranks(logits, 1, kDropped, space);
  if (winner.empty()) return kNoToken;
  if (!(sampler.temperature > 0)) return index_of(winner[0]);

  const float best = value_of(winner[0]);
  const auto mass_of = [&](uint64_t rank) {
    return sampling::mass(value_of(rank), best, sampler.temperature);
  };
  // e^-30 is below the unit of mass.
  const float massless = std::nextafter(best - 30 * sampler.temperature, kDropped);
  std::span<uint64_t> ranks =
      best_ranks(logits, sampler.top_k > 0 ? sampler.top_k : logits.size(), massless, space);
  if (sampler.top_p < 1) ranks = nucleus(ranks, sampler.top_p, mass_of);

  const uint64_t least = sampling::least_mass(sampler.min_p);
  uint64_t leader = rank(kDropped, kNoToken);
  for (const uint64_t candidate : ranks) {
    const uint64_t mass = mass_of(candidate);
    if (mass < least) continue;
    const Token token = index_of(candidate);
    leader = std::max(leader, rank(sampling::race_score(mass, sampler.seed, position, token), token));
  }
  return index_of(leader);
}

void report_logprobs(std::span<const float> logits, int wanted, std::span<uint64_t> space, Choice& choice) {
  const std::span<uint64_t> top = best_ranks(logits, std::max(wanted, 1), kDropped, space);
  std::ranges::sort(top, std::greater{});
  const float best = value_of(top[0]);
  double sum = 0;
  for (const float logit : logits) sum += std::exp(logit - best);
  const auto log_sum = static_cast<float>(std::log(sum));
  const auto logprob = [&](Token token) { return TokenLogprob{token, logits[token] - best - log_sum}; };
  choice.chosen = logprob(choice.chosen.token);
  for (int i = 0; i < wanted && i < std::ssize(top); ++i) choice.top[i] = logprob(index_of(top[i]));
}

}  // namespace

TokenChooser::TokenChooser(int vocabulary) : adjusted_(vocabulary), ranks_(vocabulary) {}

Choice TokenChooser::choose(std::span<const float> logits, const Sampler& sampler, int position,
                            std::span<const Adjustment> adjustments, std::span<const uint32_t> allowed) {
  assert(logits.size() == adjusted_.size());
  const auto is_token = [&](Token token) { return token >= 0 && token < std::ssize(logits); };
  Choice choice;
  if (!all_finite(logits)) return choice;

  if (sampler.given != kNoToken) {
    if (is_token(sampler.given)) choice.chosen.token = sampler.given;
  } else if (adjustments.empty() && allowed.empty()) {
    choice.chosen.token = draw(logits, sampler, position, ranks_);
  } else {
    std::ranges::copy(logits, adjusted_.begin());
    for (const Adjustment& adjustment : adjustments) {
      if (!is_token(adjustment.token)) continue;
      // An infinite best would leave no differences to weigh.
      adjusted_[adjustment.token] =
          std::min(adjustment.apply(logits[adjustment.token]), std::numeric_limits<float>::max());
    }
    for (size_t token = 0; token < logits.size() && !allowed.empty(); ++token) {
      if (token / 32 >= allowed.size() || (allowed[token / 32] >> token % 32 & 1) == 0)
        adjusted_[token] = kDropped;
    }
    choice.chosen.token = draw(adjusted_, sampler, position, ranks_);
  }

  if (choice.chosen.token != kNoToken && sampler.top_logprobs >= 0) {
    report_logprobs(logits, std::min(sampler.top_logprobs, kMaxTopLogprobs), ranks_, choice);
  }
  return choice;
}

}  // namespace strata::cpu
