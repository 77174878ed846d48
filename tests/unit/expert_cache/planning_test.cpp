// The plans that are made without a GPU: VRAM, slabs, a chunk's rounds and the split of misses.
#include <gmock/gmock.h>

#include "engine/backend/draft_vocabulary.h"
#include "engine/backend/expert_cache/chunk_schedule.h"
#include "engine/backend/expert_cache/miss_queue.h"
#include "engine/backend/expert_cache/miss_split.h"
#include "engine/backend/expert_cache/ram_slabs.h"
#include "engine/backend/expert_cache/vram_plan.h"
#include "engine/backend/ram_budget.h"
#include "engine/backend/state_pages.h"
#include "engine/base/error.h"
#include "engine/base/units.h"

namespace strata {
namespace {

using namespace backend;

using testing::AllOf;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::ThrowsMessage;

// About Flash-Next on a 24 GiB card.
VramNeeds needs() {
  return {.context_bytes = 512 * kMiB,
          .free_bytes = 23 * kGiB,
          .dense_bytes = 4 * kGiB,
          .slab_bytes = 64 * kMiB,
          .trained_context = 262144,
          .state_bytes = [](int context) { return 25 * kKiB * context; },
          .step_bytes = [](int) { return 64 * kMiB; },
          .scratch_bytes = [](int, int chunk) { return 256 * kKiB * chunk; }};
}

uint64_t total_bytes(const VramPlan& plan) {
  uint64_t bytes = plan.most_slabs * needs().slab_bytes;
  for (const MemoryUse& use : plan.fixed) bytes += use.bytes;
  return bytes;
}

TEST(VramPlan, GivesTheCacheWhatTheBudgetLeaves) {
  const VramPlan plan = plan_vram(needs(), {.vram_budgets = {16 * kGiB}});
  EXPECT_EQ(plan.context, kDefaultContext);
  EXPECT_LE(total_bytes(plan), 16 * kGiB);
  EXPECT_GT(total_bytes(plan), 16 * kGiB - needs().slab_bytes);
  EXPECT_GE(plan.chunk.scratch_slabs * needs().slab_bytes,
            needs().scratch_bytes(plan.context, plan.chunk.tokens));
  EXPECT_TRUE(plan.notes.empty());
}

TEST(StatePages, ASequenceNeedsOnlyThePagesOfItsTokens) {
  const StatePages pages({{.entry_bytes = 1024, .entries = 5000}}, 2 * 5000 * kKiB);
  EXPECT_THAT(pages.needed(std::array{0, 0}), ElementsAre(false, false, false, false, false));
  EXPECT_THAT(pages.needed(std::array{2049, 0}), ElementsAre(true, true, false, false, false));
  EXPECT_THAT(pages.needed(std::array{1, 2000}), ElementsAre(true, false, true, true, false));
  for (int length = 0; length <= 5000; length += 250) {
    const std::vector<bool> needed = pages.needed(std::array{100, length});
    EXPECT_LE(std::count(needed.begin(), needed.end(), true) * StatePages::kPageBytes,
              pages.most_bytes(std::array{length, 100}));
  }
}

TEST(RamBudget, AutoLeavesTheDesktopRoomAndMoreThanIsAvailableIsCut) {
  EXPECT_EQ(plan_ram_budget({}, {}, 28 * kGiB).bytes, 26 * kGiB);
  EXPECT_EQ(plan_ram_budget({}, {}, 120 * kGiB).bytes, 116 * kGiB);
  EXPECT_EQ(plan_ram_budget({}, {}, 4 * kGiB).bytes, 3 * kGiB);
  EXPECT_EQ(plan_ram_budget(20 * kGiB, 0, 28 * kGiB).backend_bytes(), 20 * kGiB - kDaemonRamBytes);
  EXPECT_THAT(plan_ram_budget(40 * kGiB, {}, 28 * kGiB),
              testing::FieldsAre(28 * kGiB, testing::_, HasSubstr("not 40.0 GiB")));
}

TEST(RamSlabs, EverySizeGetsTheSameShareOfWhatFits) {
  const ExpertSizes sizes({kMiB, 2 * kMiB, kMiB}, 100);
  const auto slots = [&](uint64_t bytes) {
    std::vector<int> counts;
    for (const RamSlab& slab : plan_ram_slabs(sizes, bytes)) counts.push_back(slab.slots);
    return counts;
  };
  EXPECT_THAT(slots(kGiB), ElementsAre(100, 100, 100));
  EXPECT_THAT(slots(200 * kMiB), ElementsAre(50, 50, 50));
  EXPECT_THAT(slots(0), ElementsAre(1, 2, 1));
}

TEST(VramPlan, ShortensTheDefaultContextAndChunkToFitAndSaysSo) {
  const VramPlan plan = plan_vram(needs(), {.vram_budgets = {5 * kGiB}});
  EXPECT_EQ(plan.context, 8960);
  EXPECT_EQ(plan.chunk.tokens, 256);
  EXPECT_LE(plan.chunk.scratch_slabs, plan.most_slabs);
  EXPECT_THAT(plan.notes, ElementsAre(HasSubstr("the context is 8960 tokens, not 65536")));
}

TEST(VramPlan, RefusesAContextThatWasAskedForWithTheLongestThatFits) {
  EXPECT_THAT([] { plan_vram(needs(), {.context = 100000, .vram_budgets = {5 * kGiB}}); },
              ThrowsMessage<Error>(AllOf(HasSubstr("needs 7.2 GiB"), HasSubstr("5.0 GiB is available"),
                                         HasSubstr("the longest context that fits is 8960"))));
  EXPECT_THAT([] { plan_vram(needs(), {.vram_budgets = {4 * kGiB}}); },
              ThrowsMessage<Error>(HasSubstr("try a smaller quantization")));
}

TEST(VramPlan, LetsTheChunkFollowTheBudget) {
  const auto chunk = [](uint64_t gib, std::optional<int> asked = std::nullopt) {
    return plan_vram(needs(), {.context = 32768, .vram_budgets = {gib * kGiB}, .prefill_chunk = asked}).chunk;
  };
  EXPECT_EQ(chunk(16).tokens, 8192);
  EXPECT_EQ(chunk(8).tokens, 4096);
  EXPECT_EQ(chunk(8, 5000).tokens, 5000);
  EXPECT_THAT(chunk(8, 20000).note, HasSubstr("prefill-chunk is 8192, not 20000"));
}

TEST(VramPlan, JoinsTwoChunksWhereThatSparesTheDiskAndLeavesHalfThePool) {
  const auto chunk = [](uint64_t gib, bool experts_on_disk) {
    VramPlan plan = plan_vram(needs(), {.context = 32768, .vram_budgets = {gib * kGiB}});
    plan.experts_on_disk = experts_on_disk;
    return plan_chunk(needs(), plan, std::nullopt);
  };
  EXPECT_THAT(chunk(16, false), testing::FieldsAre(8192, 8192, 32, ""));
  EXPECT_THAT(chunk(16, true), testing::FieldsAre(8192, 16384, 64, ""));
  EXPECT_THAT(chunk(12, true), testing::FieldsAre(8192, 8192, 32, ""));
}

TEST(Chunking, JoinsOnlyALongChunkToAWholeOneThatEndsOnATile) {
  const Chunking chunking{.chunk_tokens = 1024, .pass_tokens = 2048, .long_tokens = 600};
  EXPECT_EQ(chunking.first_pass(700), 700);
  EXPECT_EQ(chunking.first_pass(1623), 1024);
  EXPECT_EQ(chunking.first_pass(1624), 1624);
  EXPECT_EQ(chunking.first_pass(5000), 2048);
  EXPECT_EQ((Chunking{1024, 1024, 600}.first_pass(5000)), 1024);
  EXPECT_EQ((Chunking{1000, 2000, 600}.first_pass(5000)), 1000);
}

TEST(VramPlan, NeverPlansMoreThanTheCardHas) {
  const VramPlan plan = plan_vram(needs(), {.vram_budgets = {80 * kGiB}});
  EXPECT_LE(total_bytes(plan), needs().context_bytes + needs().free_bytes);
  EXPECT_THAT(plan.notes, ElementsAre(HasSubstr("not 80.0 GiB")));
}

std::vector<int> slots_by_class(const ExpertSizes& sizes, const std::vector<Slab>& slabs) {
  std::vector<int> slots(sizes.classes.size());
  for (const Slab& slab : slabs) {
    EXPECT_LE(slab.slots * sizes.classes[slab.size_class].bytes, sizes.slab_bytes);
    slots[slab.size_class] += slab.slots;
  }
  return slots;
}

TEST(Slabs, HaveASizeThatLargeExpertsFill) {
  const ExpertSizes sizes({9 * kMiB, 11 * kMiB}, 16);
  EXPECT_EQ(sizes.slab_bytes, 56 * kMiB);
}

TEST(Slabs, GiveEveryLayerTheSameShareWhateverItsExpertsSize) {
  const ExpertSizes sizes({kMiB, 2 * kMiB, kMiB, kMiB}, 512);
  EXPECT_THAT(slots_by_class(sizes, plan_slabs(sizes, 10)), ElementsAre(3 * 128, 128));
  EXPECT_THAT(slots_by_class(sizes, plan_slabs(sizes, 1000)), ElementsAre(3 * 512, 512));
  EXPECT_THAT(slots_by_class(sizes, plan_slabs(sizes, 1000, 41)), ElementsAre(31, 10));
  EXPECT_TRUE(plan_slabs(sizes, 1000, 0).empty());
}

TEST(Slabs, GoToTheSizeWhoseExpertsAreUsedMost) {
  const ExpertSizes sizes({kMiB, 2 * kMiB}, 512);
  std::vector<float> uses(1024, 1);
  std::fill_n(uses.begin() + 512, 160, 9);
  const std::vector<Slab> equal = plan_slabs(sizes, 6);
  const std::vector<Slab> by_use = keep_in_place(plan_slabs(sizes, 6, std::nullopt, uses), equal);
  EXPECT_THAT(slots_by_class(sizes, by_use), ElementsAre(64, 160));
  int moved = 0;
  for (size_t i = 0; i < equal.size(); ++i) moved += equal[i] != by_use[i] ? 1 : 0;
  EXPECT_EQ(moved, 1);
}

TEST(ChunkSchedule, SortsTheChoicesByExpertInTheGivenOrder) {
  EXPECT_THAT(divide_evenly({1, 6}, 4), ElementsAre(Range{1, 3}, Range{3, 6}));
  EXPECT_THAT(divide_evenly({6, 6}, 4), ElementsAre());
  const std::vector chosen{4, 0, 2, 4, 1, 2};
  std::array<int, 6> inputs{};
  std::array<int, 6> outputs{};
  EXPECT_THAT(Choices(chosen, 2, 3, 5).sort(std::vector{2, 0, 1, 3, 4}, inputs.data(), outputs.data()),
              ElementsAre(0, 2, 3, 4, 4, 6));
  EXPECT_THAT(inputs, ElementsAre(1, 2, 0, 2, 0, 1));
  EXPECT_THAT(outputs, ElementsAre(3, 7, 1, 6, 0, 4));
}

TEST(MissQueue, GivesEachEntryToOneSideAndMoreToTheFaster) {
  for (const int link_turns : {1, 4}) {
    MissQueue queue({10, 110}, 0.5);
    Range link{10, 10};
    Range cpu{110, 110};
    for (int turn = 0; queue.left().size() > 0; ++turn) {
      if (turn % 5 < link_turns) {
        const Range taken = queue.take_for_link(8);
        EXPECT_EQ(std::exchange(link.end, taken.end), taken.first);
      } else {
        const Range taken = queue.take_for_cpu(8);
        EXPECT_EQ(std::exchange(cpu.first, taken.first), taken.end);
      }
    }
    EXPECT_EQ(link.end, cpu.first);
    EXPECT_EQ(link.size() > cpu.size(), link_turns == 4);
  }
}

TEST(MissQueue, LeavesTheCpuWhatIsSetAsideForIt) {
  MissQueue queue({0, 5}, 0.5, 5);
  EXPECT_EQ(queue.take_for_link(8).size(), 0);
  EXPECT_EQ(queue.take_for_cpu(8), (Range{3, 5}));
}

TEST(MissSplit, FollowsTheSpeedsOfLinkAndCpu) {
  MissSplit split;
  split.observe({30, 1}, {10, 1});
  EXPECT_DOUBLE_EQ(split.pcie_frac(), 0.75);
  for (int step = 0; step < 500; ++step) split.observe({}, {90, 1});
  EXPECT_NEAR(split.pcie_frac(), 0.25, 1e-3);
}

TEST(MissSplit, LeavesSwapsAPartOfTheLinksIdleTime) {
  MissSplit split;
  split.observe({12e6, 1e-3}, {});
  EXPECT_NEAR(split.idle_link_bytes(10e-3, {24e6, 2e-3}), 48e6, 1);
  EXPECT_EQ(split.idle_link_bytes(10e-3, {120e6, 10e-3}), 0);
}

TEST(DraftVocabulary, ReachesPastTheRecentTokensAndKeepsTheSpecialOnes) {
  using testing::FieldsAre;
  EXPECT_THAT(unlikely_tokens(std::vector<Token>{5, 248046, 900}, 248320), FieldsAre(32768, 247808));
  std::vector<Token> text{160000, 7};
  EXPECT_THAT(unlikely_tokens(text, 248320), FieldsAre(170000, 247808));
  text.resize(1000, 7);
  EXPECT_THAT(unlikely_tokens(text, 248320), FieldsAre(32768, 247808));
  const auto [first, end] = unlikely_tokens(text, 320);
  EXPECT_GE(first, end);
}

TEST(MissSplit, DividesByLayerButNowAndThenMeasuresASideThatThisLeavesIdle) {
  MissSplit split;
  int in_proportion = 0;
  for (int step = 0; step < 160; ++step) {
    split.observe({1, 1}, {99, 1});
    split.count_step();
    in_proportion += split.division().by_layer ? 0 : 1;
    EXPECT_GT(split.division().pcie_frac, 0);
  }
  EXPECT_EQ(in_proportion, 10);
}

}  // namespace
}  // namespace strata
