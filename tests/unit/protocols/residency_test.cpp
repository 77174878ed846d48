#include <gmock/gmock.h>

#include <numeric>

#include "engine/backend/expert_cache/chunk_prefetch.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/base/units.h"
#include "tests/unit/protocols/simulated_gpu.h"

namespace strata::test {
namespace {

using namespace backend;

using testing::Contains;
using testing::ElementsAre;
using testing::HasSubstr;

class Cache : public testing::Test {
 protected:
  static constexpr int kLayers = 4;
  static constexpr int kExperts = 128;
  static constexpr int kSlabs = 12;

  Cache() { gpu_.load(residency_); }

  // Three experts in each layer, mostly from the sixteen that start at `topic`.
  std::vector<ExpertId> choose(int topic) {
    std::vector<ExpertId> chosen;
    while (std::ssize(chosen) < 3L * kLayers) {
      const int expert =
          random_.below(10) == 0 ? random_.below(kExperts) : (topic + random_.below(16)) % kExperts;
      const ExpertId id = static_cast<int>(chosen.size()) / 3 * kExperts + expert;
      if (std::ranges::find(chosen, id) == chosen.end()) chosen.push_back(id);
    }
    return chosen;
  }

  double hit_rate(int topic, int steps, int fetch_every = 2) {
    int hits = 0;
    for (int step = 0; step < steps; ++step) hits += gpu_.step(residency_, choose(topic), fetch_every);
    return hits / (3.0 * kLayers * steps);
  }

  [[nodiscard]] BackendStatus status() const {
    BackendStatus status;
    residency_.describe(status);
    return status;
  }

  [[nodiscard]] std::vector<int> residents_by_layer() const {
    std::vector<int> counts;
    for (const LayerResidency& layer : residency_.layers()) {
      counts.push_back(static_cast<int>(std::count(layer.resident.begin(), layer.resident.end(), true)));
    }
    return counts;
  }

  const ExpertSizes sizes_{
      {2 * SimulatedGpu::kUnit, 3 * SimulatedGpu::kUnit, 2 * SimulatedGpu::kUnit, 2 * SimulatedGpu::kUnit},
      kExperts};
  const std::vector<RamSlab> all_in_ram_ = plan_ram_slabs(sizes_, UINT64_MAX);
  SimulatedGpu gpu_{sizes_, kSlabs};
  Residency residency_{
      sizes_, {.scratch = 1, .most = kSlabs}, all_in_ram_, gpu_, plan_cpus(probe_machine()).allowed};
  Random random_{1};
};

TEST_F(Cache, AProfileServesWithADraftLayerMoreOrFewer) {
  for (const int layers : {kLayers - 2, kLayers - 1, kLayers, kLayers + 1}) {
    std::vector<float> saved(static_cast<size_t>(layers) * kExperts, 1);
    saved[13] = 50;
    const Residency residency(sizes_, {.scratch = 1, .most = kSlabs}, all_in_ram_, gpu_,
                              plan_cpus(probe_machine()).allowed, saved);
    const bool fits = layers >= kLayers - 1;
    EXPECT_EQ(residency.profile().size(), kLayers * kExperts);
    EXPECT_EQ(residency.profile()[13], fits ? 50 : 0) << layers;
    EXPECT_EQ(residency.profile().back() >= 1, fits) << layers;
  }
}

TEST_F(Cache, NoStepEverReadsAWrongOrChangingSlot) {
  for (int round = 0; round < 150; ++round) {
    residency_.place({.expert_cache = random_.below(2) == 0 ? CacheLimit{.slots = random_.below(400)}
                                                            : CacheLimit{.bytes = random_.below(200) * kMiB},
                      .expert_cache_per_layer = random_.below(2) == 0,
                      .adapt_every = random_.below(4),
                      .adapt_swaps = random_.below(12),
                      .adapt_decay = 0.1 + random_.below(10) / 10.0,
                      .adapt_overlap = random_.below(4) > 0});
    hit_rate(random_.below(kExperts), 15);
    residency_.lend(kMiB);
    gpu_.scribble(0, kMiB);
    residency_.take_back();
    hit_rate(random_.below(kExperts), 15);
    ASSERT_FALSE(HasFailure()) << "round " << round;
  }
  EXPECT_GT(status().swaps.experts, 1000);
  EXPECT_GT(status().expert_counts.hits, 1000);
}

TEST_F(Cache, FollowsTheTopicBySwapsAloneOrByFetchesAlone) {
  residency_.place({.expert_cache = {.slots = 110}, .adapt_overlap = false});
  hit_rate(60, 100, SimulatedGpu::kNever);
  EXPECT_GT(hit_rate(60, 100, SimulatedGpu::kNever), 0.85);

  residency_.place({.expert_cache = {.slots = 110}, .adapt_swaps = 0});
  const uint64_t swaps = status().swaps.experts;
  hit_rate(100, 200, 1);
  EXPECT_GT(hit_rate(100, 100, 1), 0.85);
  EXPECT_EQ(status().swaps.experts, swaps);
}

TEST_F(Cache, SwapsNoMoreThanTheLinkAllows) {
  residency_.place({.expert_cache = {.slots = 110}, .adapt_overlap = false});
  for (int step = 0; step < 40; ++step) {
    residency_.allow_swaps(SimulatedGpu::kUnit);
    hit_rate(60, 1, SimulatedGpu::kNever);
  }
  EXPECT_LE(status().swaps.bytes, 40 * SimulatedGpu::kUnit);
  EXPECT_GE(status().swaps.experts, 10);
}

TEST_F(Cache, AShortChunkKeepsWhatItUsesMostAndEvictsNothingThatItUses) {
  residency_.place({.expert_cache = {.slots = 40}});
  const std::vector<bool> before = residency_.layers()[0].resident;
  const auto resident = static_cast<ExpertId>(std::find(before.begin(), before.end(), true) - before.begin());
  std::vector<int> uses(kExperts);
  uses[resident] = 1;
  std::fill(uses.begin() + 64, uses.end(), 5);
  int kept = 0;
  for (ExpertId expert = 64; expert < kExperts; ++expert)
    kept += residency_.admit_for_chunk(expert, uses) != kNoSlot;
  EXPECT_EQ(kept, std::count(before.begin(), before.end(), true) - 1);
  EXPECT_TRUE(residency_.layers()[0].resident[resident]);
  EXPECT_TRUE(residency_.layers()[0].resident[64]);
}

TEST_F(Cache, APromptsLastRowsCountAsSoManyStepsWould) {
  std::vector<std::vector<ExpertId>> rows(40);
  for (std::vector<ExpertId>& row : rows) row = choose(random_.below(kExperts));
  ExpertCache at_once(sizes_);
  ExpertCache in_steps(sizes_);
  for (ExpertCache* cache : {&at_once, &in_steps})
    cache->set_use_counts(std::vector<float>(sizes_.experts(), 3));
  at_once.replay(rows, 0.9F);
  for (const std::vector<ExpertId>& row : rows) {
    in_steps.age(0.9F);
    for (const ExpertId expert : row) in_steps.count_use(expert);
  }
  for (ExpertId expert = 0; expert < sizes_.experts(); ++expert)
    EXPECT_NEAR(at_once.use_count(expert), in_steps.use_count(expert), 1e-5) << expert;
  const auto hottest = [&](const ExpertCache& cache) {
    std::vector<ExpertId> order(sizes_.experts());
    std::iota(order.begin(), order.end(), 0);
    cache.sort_hottest_first(order);
    order.resize(60);
    return order;
  };
  EXPECT_EQ(hottest(at_once), hottest(in_steps));
}

TEST_F(Cache, AShortChunkPrefetchesTheHottestAbsentExpertsThatArePinned) {
  residency_.place({.expert_cache = {.slots = 40}});
  for (const auto& [expert, rows] : {std::pair(0, 9), {100, 5}, {101, 8}, {102, 7}, {103, 6}})
    residency_.record_chunk(kExperts + expert, rows);
  ASSERT_TRUE(residency_.layers()[1].resident[0]);
  const auto is_pinned = [&](Slot slot) { return slot != residency_.ram().slot_of(kExperts + 102); };
  EXPECT_THAT(ChunkPrefetch(residency_.cache(), residency_.ram()).choose(1, 3, is_pinned),
              testing::ElementsAre(kExperts + 101, kExperts + 103, kExperts + 100));
}

TEST_F(Cache, AShortChunkPrefetchesAsMuchAsTheLinkHasTimeFor) {
  ChunkPrefetch prefetch(residency_.cache(), residency_.ram());
  for (const size_t room : {40, 4}) {
    size_t count = 0;
    for (int layer = 0; layer < 24; ++layer) {
      count = prefetch.choose(0, kExperts, [](Slot) { return true; }).size();
      prefetch.observe(count <= room, 0.5);
    }
    EXPECT_NEAR(count, room, 1 + room / 6.0);
  }
}

TEST_F(Cache, StandsStillWhenFrozen) {
  residency_.place({.expert_cache = {.slots = 100}, .adapt_every = 0});
  const std::vector<bool> before = residency_.layers()[1].resident;
  EXPECT_LT(hit_rate(60, 100), 0.1);
  EXPECT_EQ(residency_.layers()[1].resident, before);
}

TEST_F(Cache, DecodingNeverWaitsForASwap) {
  residency_.place({.expert_cache = {.slots = 100}, .adapt_swaps = 5, .adapt_overlap = true});
  gpu_.most_delay_steps = SimulatedGpu::kNever;
  gpu_.blocking_copies = 0;
  hit_rate(60, 200);
  EXPECT_EQ(status().swaps.experts, 5) << "one batch at a time, and this one has not landed";
  EXPECT_EQ(gpu_.blocking_copies, 0);
}

TEST_F(Cache, RefillsWhatAPromptBorrowedBesideTheStepsOnlyWithOverlap) {
  for (const bool overlap : {true, false}) {
    residency_.place({.expert_cache = {.slots = 100}, .adapt_overlap = overlap});
    const int full = status().resident_experts;
    residency_.lend(sizes_.slab_bytes);
    const int left = status().resident_experts;
    ASSERT_LT(left, full);

    gpu_.blocking_copies = 0;
    residency_.take_back();
    EXPECT_EQ(gpu_.blocking_copies, overlap ? 0 : 1);
    EXPECT_EQ(status().resident_experts, overlap ? left : full);
    residency_.lend(0);  // waits for the copies
    EXPECT_EQ(status().resident_experts, full);
  }
}

TEST_F(Cache, StepsAndSwapsGoOnWhileSlabsAreLent) {
  residency_.place({.expert_cache = {.slots = 110}, .adapt_overlap = true});
  const int residents = status().resident_experts;
  for (int topic = 0; topic < 100; topic += 20) {
    residency_.lend(1);
    hit_rate(topic, 3, SimulatedGpu::kNever);
    residency_.settle();
    EXPECT_EQ(status().resident_experts, residents);
  }
}

TEST_F(Cache, AFailedCopyReachesTheDecodeThread) {
  residency_.place({.expert_cache = {.slots = 100}, .adapt_overlap = true});
  gpu_.broken = true;
  EXPECT_THROW((hit_rate(60, 5), residency_.lend(kMiB)), DeviceFault);
}

TEST_F(Cache, SharesSlotsBetweenLayersByUseUnlessQuotasAreEqual) {
  const auto use_first_layer = [&] {
    for (ExpertId step = 0; step < 300; ++step) gpu_.step(residency_, std::vector{step % 60}, 1);
    gpu_.step(residency_, {});  // Makes room again for what the last step fetched.
  };
  residency_.place({.expert_cache = {.slots = 120}, .expert_cache_per_layer = true, .adapt_overlap = false});
  use_first_layer();
  const std::vector<int> equal = residents_by_layer();
  EXPECT_NEAR(equal[0], equal[2], 1);
  residency_.place({.expert_cache = {.slots = 120}, .adapt_overlap = false});
  use_first_layer();
  EXPECT_EQ(residents_by_layer()[0], 60);
}

TEST_F(Cache, KeepsItsSizeWhenItCannotGrowAndSaysSo) {
  residency_.place({.expert_cache = {.bytes = 3 * sizes_.slab_bytes}});
  gpu_.room_slabs = 5;
  residency_.place({});
  EXPECT_EQ(residency_.mapped_bytes(), 3 * sizes_.slab_bytes);
  EXPECT_THAT(status().notes, Contains(HasSubstr("no room to grow")));
  EXPECT_GT(hit_rate(0, 20), 0.5);
}

// The decision once steps take `with` and `without` seconds, give or take a fifth.
Decision measure(OverlapChoice& choice, double with, double without) {
  Random random(2);
  for (int step = 0; step < 1100; ++step)
    choice.observe((choice.overlaps() ? with : without) * (1 + 0.2 * random.normal()));
  EXPECT_EQ(choice.overlaps(), choice.decision().on);
  return choice.decision();
}

TEST(Overlap, IsMeasuredAndMeasuredAgainWhenTheResidentShareChanges) {
  OverlapChoice choice;
  choice.reconsider(std::nullopt, {100, 400, 1, 64});
  EXPECT_THAT(measure(choice, 0.95, 1), testing::FieldsAre(true, HasSubstr("measured faster"), false));
  choice.reconsider(false, {100, 400, 1, 64});
  choice.reconsider(std::nullopt, {100, 400, 1, 64});
  EXPECT_TRUE(measure(choice, 1.25, 1).on) << "only the setting has changed";
  choice.reconsider(std::nullopt, {50, 400, 1, 64});
  EXPECT_THAT(measure(choice, 1.25, 1),
              testing::FieldsAre(false, testing::ContainsRegex("slower: steps take [0-9.]+% longer"), false));
}

TEST(Overlap, GivesItsReasonWhenThereIsNothingToMeasure) {
  std::vector<std::string> decisions;
  OverlapChoice choice;
  using Case = std::pair<std::optional<bool>, OverlapChoice::Conditions>;
  for (const auto& [setting, conditions] :
       {Case{true, {100, 400, 1, 64}}, Case{false, {100, 400, 1, 64}}, Case{true, {400, 400, 1, 64}},
        Case{std::nullopt, {100, 400, 0, 64}}}) {
    choice.reconsider(setting, conditions);
    decisions.push_back((choice.overlaps() ? "on: " : "off: ") + choice.decision().reason);
  }
  EXPECT_THAT(decisions, ElementsAre("on: by setting", "off: by setting", "off: everything is resident",
                                     "off: the settings allow no swaps"));
}

}  // namespace
}  // namespace strata::test
