#include "kernels/cpu/sampler.h"

#include <algorithm>
#include <cassert>
#include <functional>
#include <limits>

#include "kernels/cpu/kernels.h"

namespace strata::cpu {
namespace {

using sampling::index_of;
using sampling::rank;
using sampling::value_of;

constexpr float kDropped = -std::numeric_limits<float>::infinity();

bool all_finite(std::span<const float> values) {
  uint32_t carries = 0;  // Only an exponent of all ones carries into the top bit.
  for (const float value : values) carries |= (same_bits<uint32_t>(value) & 0x7F800000) + 0x00800000;
  return carries >> 31 == 0;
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

// Gives ranks their sampling::mass.
struct Scales {
  float best;
  float temperature;

  template <class Use>
  void weigh(std::span<const uint64_t> ranks, const Use& use) const {
    constexpr size_t kTile = 256;
    const Kernels& kernels = kernels_for(best_isa());
    for (size_t first = 0; first < ranks.size(); first += kTile) {
      uint64_t masses[kTile];
      const int count = static_cast<int>(std::min(kTile, ranks.size() - first));
      kernels.masses(&ranks[first], count, best, temperature, masses);
      for (int i = 0; i < count; ++i) use(ranks[first + i], masses[i]);
    }
  }

  [[nodiscard]] uint64_t total(std::span<const uint64_t> ranks) const {
    uint64_t sum = 0;
    weigh(ranks, [&](uint64_t /*rank*/, uint64_t mass) { sum += mass; });
    return sum;
  }

  // Every logit up to this one has less than `mass`, with a factor of 2 to spare for rounding.
  [[nodiscard]] float floor_for(double mass) const {
    return std::nextafter(static_cast<float>(best + temperature * std::log(mass * 0x1p-41)), kDropped);
  }
};

// The fewest best ranks that have top_p of all the ranks' mass, in no order. Halving needs no sort.
std::span<uint64_t> nucleus(std::span<uint64_t> ranks, float top_p, const Scales& scales) {
  const uint64_t total = scales.total(ranks);
  uint64_t missing = sampling::nucleus_mass(total, top_p);
  // Most tokens are so light that all of them together can be spared.
  const double spare_each =
      std::min(static_cast<double>(total - missing) / static_cast<double>(ranks.size()), 0x1p40);
  const float floor = scales.floor_for(spare_each);
  const auto light =
      std::remove_if(ranks.begin(), ranks.end(), [&](uint64_t rank) { return value_of(rank) <= floor; });
  size_t too_few = 0;
  size_t enough = light - ranks.begin();
  while (enough - too_few > 1) {
    const size_t middle = (too_few + enough) / 2;
    std::nth_element(&ranks[too_few], &ranks[middle], ranks.data() + enough, std::greater{});
    if (const uint64_t mass = scales.total(ranks.subspan(too_few, middle - too_few)); mass >= missing) {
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

  const Scales scales{value_of(winner[0]), sampler.temperature};
  const uint64_t least = sampling::least_mass(sampler.min_p);
  const size_t top_k = sampler.top_k > 0 ? sampler.top_k : logits.size();
  std::span<uint64_t> ranks = best_ranks(logits, top_k, scales.floor_for(1), space);
  if (sampler.top_p < 1) ranks = nucleus(ranks, sampler.top_p, scales);

  uint64_t leader = rank(kDropped, kNoToken);
  scales.weigh(ranks, [&](uint64_t candidate, uint64_t mass) {
    if (mass < least) return;
    const Token token = index_of(candidate);
    leader = std::max(leader, rank(sampling::race_score(mass, sampler.seed, position, token), token));
  });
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
