#include "engine/serve/calibrate/sweep.h"

#include "engine/backend/expert_cache/overlap.h"
#include "engine/settings/lookup.h"
#include "engine/settings/table.h"
#include "tests/unit/checks.h"
#include "tests/unit/control/simulated_backend.h"

namespace strata {
namespace {

using namespace backend;
using namespace serve;
using namespace settings;

using test::error_of;
using test::says;
using testing::ElementsAre;
using testing::Pair;
using testing::UnorderedElementsAre;
using Verdict = Comparison::Verdict;

class Calibrating : public testing::Test {
 protected:
  CalibrationResult run(double seconds = kDefaultCalibrationSeconds) {
    return sweep_placements(backend, settings, hooks, seconds);
  }

  static std::set<std::string> with_verdict(const CalibrationResult& result,
                                            std::initializer_list<Verdict> verdicts) {
    std::set<std::string> names;
    for (const Comparison& line : result.comparisons) {
      if (std::ranges::count(verdicts, line.verdict) > 0) names.insert(line.setting);
    }
    return names;
  }

  static std::set<std::string> measured(const CalibrationResult& result) {
    return with_verdict(result, {Verdict::kept, Verdict::within_noise, Verdict::slower});
  }

  void expect_undisturbed_adapt_trials(const CalibrationResult& result) const {
    const std::set<std::string> names{"adapt-swaps", "adapt-decay", "adapt-every"};
    EXPECT_THAT(measured(result), testing::IsSupersetOf(names));
    for (const Comparison& line : result.comparisons) {
      if (!names.contains(line.setting)) continue;
      EXPECT_NEAR(line.gain, 0, 1e-9) << line.setting << ' ' << line.to;
      EXPECT_NEAR(line.from_rate, 1 / backend.step_seconds, 1e-6) << line.setting << ' ' << line.to;
    }
  }

  test::SimulatedBackend backend;
  Settings settings = load_settings(std::array{"--model", "m"}, Environment{{{"HOME", "/nonexistent"}}});
  SweepHooks hooks{.vocabulary = test::SimulatedBackend::kVocabulary,
                   .tokenize = [](std::string_view) { return std::vector<Token>{1, 2, 3, 4, 5, 6, 7, 8, 9}; },
                   .seconds = [this] { return backend.now; },
                   .yield = [] { return false; },
                   .report = [](const CalibrationProgress&) {}};
};

TEST_F(Calibrating, FindsEachRealGainWithinThreeMinutes) {
  backend.jitter = 0.005;
  backend.step_cost = [](const Placement& placement) {
    return (1 + std::abs(placement.pcie_frac.value_or(0.3) - 0.5)) *
           (placement.pool_workers == 6 ? 0.93 : 1) * (placement.adapt_overlap == false ? 0.9 : 1) *
           (placement.adapt_every > Placement{}.adapt_every ? 0.95 : 1);
  };
  backend.prompt_cost = [](const Placement& placement) {
    return placement.pf_prefetch_one == true ? 0.96 : 1;
  };
  const CalibrationResult result = run();
  EXPECT_THAT(result.values, UnorderedElementsAre(Pair("pcie-frac", "0.5"), Pair("pool-workers", "6"),
                                                  Pair("adapt-overlap", "off"), Pair("pf-prefetch-one", "on"),
                                                  Pair("adapt-every", testing::_)));
  EXPECT_THAT(with_verdict(result, {Verdict::no_time}), ElementsAre());
  EXPECT_LT(backend.now, 180);
  for (const std::string& name : measured(result)) EXPECT_FALSE(setting_named(name).changes_bits) << name;
}

TEST_F(Calibrating, NoiseDriftAndWarmReplaysAreNoGain) {
  backend.jitter = 0.03;
  backend.drift = 0.002;
  backend.replay_cost = 0.6;
  const CalibrationResult result = run();
  EXPECT_THAT(with_verdict(result, {Verdict::kept}), ElementsAre());
  EXPECT_THAT(result.values, ElementsAre(Pair("pf-prefetch-one", "off")));  // It has been measured now.
  EXPECT_EQ(result.comparisons.at(0).verdict, Verdict::control);
  EXPECT_GT(result.comparisons.at(0).noise, 0.01);
  EXPECT_LT(result.comparisons.at(0).noise, 0.1);
}

TEST_F(Calibrating, AGainIsMeasuredTrulyThoughReplaysAreFaster) {
  backend.replay_cost = 0.6;
  backend.step_cost = [](const Placement& placement) { return placement.pcie_frac == 0.25 ? 1 / 1.1 : 1; };
  const CalibrationResult result = run();
  EXPECT_EQ(result.comparisons.at(1).to, "0.25");
  EXPECT_NEAR(result.comparisons.at(1).gain, 0.1, 1e-9);
}

TEST_F(Calibrating, TheSlowStepsAfterItsPromptsAreNotTimed) {
  int slow_steps = 0;
  backend.prompt_cost = [&](const Placement&) {
    slow_steps = 150;
    return 1;
  };
  backend.step_cost = [&](const Placement&) { return slow_steps-- > 0 ? 1.2 : 1; };
  expect_undisturbed_adapt_trials(run());
}

TEST_F(Calibrating, OverlapIsNotMeasuredAnewWithinItsTrials) {
  OverlapChoice overlap;
  backend.step_cost = [&](const Placement& placement) {
    overlap.reconsider(placement.adapt_overlap, {250, 1000, placement.adapt_every, placement.adapt_swaps});
    const double cost = overlap.overlaps() ? 1 : 1.2;
    overlap.observe(cost);
    backend.facts.overlap = overlap.decision();
    return cost;
  };
  const CalibrationResult result = run();
  expect_undisturbed_adapt_trials(result);
  EXPECT_FALSE(result.values.contains("adapt-overlap"));
}

TEST_F(Calibrating, AnArmThatChangesABitEndsIt) {
  backend.miscomputes = [](const Placement& placement) { return placement.pool_workers == 9; };
  EXPECT_THAT(error_of([&] { return run(); }), says("pool-workers 9", "different results"));
}

TEST_F(Calibrating, ASlowMachineOrAShortBudgetIsBoundByTime) {
  for (const auto& [step_seconds, budget] : {std::pair(0.25, 170.0), std::pair(0.0075, 20.0)}) {
    backend.step_seconds = step_seconds;
    const double start = backend.now;
    const CalibrationResult result = run(budget);
    EXPECT_LT(backend.now - start, budget + 1.2);  // The last step may be a prompt.
    EXPECT_THAT(measured(result), testing::IsSupersetOf({"pcie-frac", "pool-workers", "adapt-overlap"}));
    EXPECT_THAT(with_verdict(result, {Verdict::no_time}), testing::Contains("adapt-every"));
  }
}

TEST_F(Calibrating, ALoneCandidateHasTimeToWinThoughTheMachineSlowsDown) {
  backend.facts = {.most_pool_workers = 1};
  backend.step_seconds = 0.04;
  backend.drift = 0.03;
  backend.step_cost = [](const Placement& placement) { return placement.pool_workers == 0 ? 0.7 : 1; };
  EXPECT_THAT(run(20).values, ElementsAre(Pair("pool-workers", "0")));
}

TEST_F(Calibrating, OnlyWhatAppliesIsSwept) {
  backend.facts.resident_experts = backend.facts.experts;
  EXPECT_THAT(measured(run()), ElementsAre("pf-prefetch-one"));
  backend.facts = {.most_pool_workers = 3, .experts = 1000};
  backend.context_tokens = 2;
  EXPECT_THAT(measured(run()), ElementsAre("pool-workers"));
}

TEST_F(Calibrating, WhatTheUserHasSetIsLeftAloneAndEarlierFindingsStay) {
  assign(settings, {"pcie-frac", "0.4", Origin::flag});
  assign(settings, {"pool-workers", "6", Origin::calibration});
  backend.before_step = [&] { ASSERT_EQ(backend.placement.pcie_frac, 0.4); };
  const CalibrationResult result = run();
  EXPECT_THAT(with_verdict(result, {Verdict::left_alone}), ElementsAre("pcie-frac"));
  EXPECT_THAT(result.values, UnorderedElementsAre(Pair("pool-workers", "6"), Pair("pf-prefetch-one", "off")));
}

TEST_F(Calibrating, OtherWorkCostsNeitherTheBudgetNorTheResult) {
  backend.step_cost = [](const Placement& placement) { return placement.pcie_frac == 0.75 ? 0.9 : 1; };
  int steps = 0;
  hooks.yield = [&] {
    if (++steps % 2000 != 0) return false;
    backend.now += 1000;
    backend.placement = {};
    return true;
  };
  double progress = 0;
  hooks.report = [&](const CalibrationProgress& report) {
    EXPECT_GE(report.fraction + 1e-9, std::exchange(progress, report.fraction));
  };
  const CalibrationResult result = run();
  EXPECT_EQ(result.values.at("pcie-frac"), "0.75");
  EXPECT_GT(backend.now, 2000);
  EXPECT_LT(result.seconds, 180);
}

}  // namespace
}  // namespace strata
