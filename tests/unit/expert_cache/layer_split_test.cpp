#include "engine/backend/expert_cache/layer_split.h"

#include <gmock/gmock.h>

#include "engine/backend/expert_cache/vram_plan.h"
#include "engine/base/error.h"
#include "engine/base/units.h"

namespace strata::backend {
namespace {

using testing::AllOf;
using testing::ElementsAre;
using testing::Ge;
using testing::HasSubstr;
using testing::Le;
using testing::ThrowsMessage;

constexpr double kX16 = 25e9;
constexpr double kX4 = 6.3e9;

// About Flash-Next: the last layer has the output matrix.
std::vector<int> split_flash(const std::vector<Card>& cards) {
  std::vector<LayerNeeds> layers(48, {64 * kMiB, 36 * kMiB, 850 * kMiB});
  layers.back().dense_bytes += 512 * kMiB;
  return split_layers(layers, 10.0 / 512, cards);
}

TEST(LayerSplit, GivesEqualCardsEqualParts) {
  const Card card{10 * kGiB, 500e9, kX16};
  EXPECT_THAT(split_flash({card, card}).front(), AllOf(Ge(24), Le(25)));
  EXPECT_THAT(split_flash({card, card, card}), testing::Each(AllOf(Ge(15), Le(17))));
}

TEST(LayerSplit, FollowsMemoryAndThenTheLink) {
  const Card large{22 * kGiB, 900e9, kX16};
  const int beside_x16 = split_flash({large, {6 * kGiB, 900e9, kX16}}).back();
  const int beside_x4 = split_flash({large, {6 * kGiB, 900e9, kX4}}).back();
  EXPECT_THAT(beside_x16, AllOf(Ge(9), Le(11)));  // 6 of 28 GiB
  EXPECT_THAT(beside_x4, AllOf(Ge(5), Le(7)));    // what it can hold whole
  EXPECT_THAT(split_flash({{6 * kGiB, 900e9, kX4}, large}).front(), AllOf(Ge(6), Le(7)));
}

TEST(LayerSplit, FillsTheFasterCardWhenEverythingFits) {
  EXPECT_THAT(split_flash({{30 * kGiB, 1800e9, kX16}, {30 * kGiB, 300e9, kX16}}).front(),
              AllOf(Ge(33), Le(42)));
}

TEST(LayerSplit, IgnoresNoiseInALinksSpeed) {
  const auto with = [](double link) {
    return split_flash({{22 * kGiB, 900e9, kX16}, {6 * kGiB, 300e9, link}});
  };
  EXPECT_EQ(with(21e9), with(27e9));
}

TEST(LayerSplit, GivesNoCardMoreDenseWeightsAndStatesThanItHolds) {
  EXPECT_THAT(split_flash({{kGiB, 1800e9, 50e9}, {4400 * kMiB, 100e9, 1e9}}), ElementsAre(10, 38));
}

TEST(LayerSplit, ByShareLeavesNoCardWithoutALayer) {
  EXPECT_THAT(split_layers(48, std::vector{30, 18}), ElementsAre(30, 18));
  EXPECT_THAT(split_layers(40, std::vector{3, 1}), ElementsAre(30, 10));
  EXPECT_THAT(split_layers(4, std::vector{1, 1000, 1}), ElementsAre(1, 2, 1));
  EXPECT_THAT(
      [] {
        split_layers(2, std::vector{1, 1, 1});
      },
      ThrowsMessage<Error>(HasSubstr("too few for 3 cards")));
}

TEST(LayerSplit, GivesRamFirstToWhatVramCannotHold) {
  const std::vector<ExpertBytes> cards{{3000, 800}, {800, 1000}};
  EXPECT_THAT(divide_ram(900, cards), ElementsAre(890, 10));
  EXPECT_THAT(divide_ram(2600, cards), ElementsAre(2400, 200));
  EXPECT_THAT(divide_ram(UINT64_MAX, cards), ElementsAre(3000, 800));
}

TEST(LayerSplit, AllCardsGetTheContextThatTheSmallestCanHold) {
  const VramNeeds needs{.free_bytes = 23 * kGiB,
                        .dense_bytes = 2 * kGiB,
                        .slab_bytes = 64 * kMiB,
                        .trained_context = 262144,
                        .state_bytes = [](int context) { return 25 * kKiB * context; },
                        .step_bytes = [](int) { return 64 * kMiB; },
                        .scratch_bytes = [](int, int chunk) { return 256 * kKiB * chunk; }};
  BackendOptions options{.device = {.ordinals = {0, 3}}, .vram_budgets = {std::nullopt, 3 * kGiB}};
  const std::vector<VramPlan> plans = plan_cards(std::vector{needs, needs}, options);
  EXPECT_LT(plans[1].context, kDefaultContext);
  EXPECT_EQ(plans[0].context, plans[1].context);
  options.context = kDefaultContext;
  EXPECT_THAT(
      [&] {
        plan_cards(std::vector{needs, needs}, options);
      },
      ThrowsMessage<Error>(HasSubstr("on cuda:3, the model needs")));
}

}  // namespace
}  // namespace strata::backend
