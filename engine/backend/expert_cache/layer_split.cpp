#include "engine/backend/expert_cache/layer_split.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <optional>

#include "engine/base/error.h"
#include "engine/base/platform/headroom.h"

namespace strata::backend {
namespace {

// A turn is one chunk, for which the absent experts cross the link, and a reply of this length.
constexpr double kReplyTokens = 200;
// Two channels of DDR4 or DDR5, less what a link takes of them.
constexpr double kCpuBytesPerSecond = 30e9;
// With a quarter of the experts resident, the stand-in's routing gives an exponent of 6.6, and Granite's 1.9.
constexpr double kMissExponent = 3;

// From one lane of PCIe 3 on, each width or generation doubles the speed.
double nominal_link_speed(double measured) {
  constexpr double kLaneBytesPerSecond = 0.75e9;
  return kLaneBytesPerSecond * std::exp2(std::round(std::log2(measured / kLaneBytesPerSecond)));
}

struct Cost {
  uint64_t lacking_bytes = 0;
  double seconds = 0;

  auto operator<=>(const Cost&) const = default;
};

Cost cost_of(std::span<const LayerNeeds> layers, double used_share, const Card& card) {
  LayerNeeds all;
  for (const auto& [dense, state, experts] : layers)
    all = {all.dense_bytes + dense, all.state_bytes + state, all.expert_bytes + experts};
  const uint64_t least_bytes = all.dense_bytes + all.state_bytes;
  const auto dense = static_cast<double>(all.dense_bytes);
  const auto experts = static_cast<double>(all.expert_bytes);
  const double absent =
      std::clamp((dense + experts - static_cast<double>(card.room_bytes)) / experts, 0.0, 1.0);
  // A dense model uses all its slices, so none is hotter than another.
  const double misses = used_share < 1 ? std::pow(absent, kMissExponent) : absent;
  const double link = nominal_link_speed(card.link_bytes_per_second);
  const double step = (dense + used_share * experts * (1 - misses)) / card.vram_bytes_per_second +
                      used_share * experts * misses / (link + kCpuBytesPerSecond);
  return {least_bytes - std::min(least_bytes, card.room_bytes),
          absent * experts / link + kReplyTokens * step};
}

void require_layers(size_t layers, size_t cards) {
  if (layers < cards) throw Error("the model has {} layers, which is too few for {} cards", layers, cards);
}

uint64_t sum_of(std::span<const uint64_t> values) {
  return std::accumulate(values.begin(), values.end(), uint64_t{0});
}

}  // namespace

std::vector<int> split_layers(std::span<const LayerNeeds> layers, double used_share,
                              std::span<const Card> cards) {
  require_layers(layers.size(), cards.size());
  struct Split {
    Cost cost;
    std::vector<int> counts;
  };
  std::vector<std::optional<Split>> best(layers.size() + 1);  // by the layers that the cards so far have
  best[0].emplace();
  for (const Card& card : cards) {
    std::vector<std::optional<Split>> next(best.size());
    for (size_t first = 0; first < layers.size(); ++first) {
      const std::optional<Split>& before = best[first];
      if (!before) continue;
      for (size_t end = first + 1; end <= layers.size(); ++end) {
        const Cost own = cost_of(layers.subspan(first, end - first), used_share, card);
        const Cost cost{before->cost.lacking_bytes + own.lacking_bytes, before->cost.seconds + own.seconds};
        std::optional<Split>& found = next[end];
        if (found && found->cost <= cost) continue;
        found.emplace(cost, before->counts).counts.push_back(static_cast<int>(end - first));
      }
    }
    best = std::move(next);
  }
  return best.back().value_or(Split{}).counts;
}

std::vector<int> split_layers(int layers, std::span<const int> shares) {
  require_layers(layers, shares.size());
  const std::vector<uint64_t> parts = divide(layers, std::vector<uint64_t>(shares.begin(), shares.end()));
  std::vector<int> counts(parts.begin(), parts.end());
  for (int& count : counts) {
    if (count > 0) continue;
    --*std::ranges::max_element(counts);
    count = 1;
  }
  return counts;
}

std::vector<uint64_t> divide(uint64_t total, std::span<const uint64_t> weights) {
  std::vector<uint64_t> parts;
  uint64_t weight_left = sum_of(weights);
  for (const uint64_t weight : weights) {
    parts.push_back(weight == 0 ? 0
                                : (static_cast<__uint128_t>(total) * weight + weight_left / 2) / weight_left);
    total -= parts.back();
    weight_left -= weight;
  }
  return parts;
}

std::vector<uint64_t> divide_ram(uint64_t bytes, std::span<const ExpertBytes> cards) {
  std::vector<uint64_t> needed;
  std::vector<uint64_t> copies;
  for (const auto [all, vram] : cards) {
    copies.push_back(std::min(all, vram) - std::min(all, vram) / kVramExpertsPerReserved);
    needed.push_back(all - copies.back());
  }
  const uint64_t for_needed = std::min(bytes, sum_of(needed));
  std::vector<uint64_t> parts = divide(for_needed, needed);
  const std::vector<uint64_t> more = divide(std::min(bytes - for_needed, sum_of(copies)), copies);
  std::ranges::transform(parts, more, parts.begin(), std::plus{});
  return parts;
}

}  // namespace strata::backend
