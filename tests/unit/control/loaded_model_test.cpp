// Live changes and calibration, with the test's thread as the decode thread.
#include "engine/serve/loaded_model.h"

#include "engine/serve/calibrate/calibration.h"
#include "engine/settings/model_records.h"
#include "tests/support/tiny_model.h"
#include "tests/unit/checks.h"
#include "tests/unit/control/simulated_backend.h"

namespace strata {
namespace {

using namespace backend;
using namespace serve;
using namespace settings;
using namespace text;

using test::error_of;
using test::says;
using testing::ElementsAre;

class Loaded : public testing::Test {
 protected:
  void submit(int max_tokens) {
    shared.queue.push(
        {{.prompt = {1}, .max_tokens = max_tokens, .ignore_eos = true}, [](const ReplyEvent&) {}});
  }

  // As the engine does it, but for the disk thread.
  void set(const SettingValues& values) {
    shared.settings.change({.set = values});
    shared.queue.post({.run = [this] { model.apply_settings(); }});
  }

  // Runs `action` in the first step of which `is_due` holds.
  void once(const std::function<bool()>& is_due, const std::function<void()>& action) {
    backend.before_step = [this, is_due, action, done = false]() mutable {
      if (!shared.activity.read().batch.empty())
        seen.emplace_back(backend.placement.pcie_frac, backend.chunk_tokens());
      if (is_due() && !std::exchange(done, true)) action();
    };
  }

  // Runs `action` in the first step of an arm that differs from the settings. Returns the calibration's
  // error.
  std::string calibrate_with(const std::function<void()>& action) {
    once([this] { return backend.placement.pcie_frac.has_value(); }, action);
    const CalibrationCall call{.budget_seconds = 3600,
                               .cancelled = cancel.get_token(),
                               .progress = [](const CalibrationProgress&) {}};
    return error_of([&] { return calibrate(model, shared, call, {}); });
  }

  using Seen = std::pair<std::optional<double>, int>;
  std::vector<Seen> seen;  // by the steps of requests: pcie-frac and the chunk
  test::TemporaryFolder folder;
  const std::filesystem::path state = folder / "state";
  const Tokenizer tokenizer{gguf::Files(test::make_scripted_model({"x"}).write(folder / "model.gguf"))};
  EngineShared shared{LiveSettings(load_settings(
                          std::array{"--model", "m", "--state-dir", state.c_str(), "--prompt-cache", "off"},
                          Environment{{{"HOME", folder.path()}}})),
                      plan_cpus(probe_machine()), std::make_shared<RequestRam>([] {})};
  LoadedModel model{std::make_unique<test::SimulatedBackend>(), tokenizer, tokenizer.size(), shared,
                    state / "profile.json"};
  test::SimulatedBackend& backend = static_cast<test::SimulatedBackend&>(model.backend());
  std::stop_source cancel;
};

TEST_F(Loaded, PlacementChangesAtTheNextStepAndPrefillOnceThePromptIsRead) {
  submit(3);
  submit(1);
  once([] { return true; }, [&] { set({{"pcie-frac", "0.5"}, {"prefill-chunk", "64"}}); });
  model.serve({});
  EXPECT_THAT(seen, ElementsAre(Seen({}, 4096), Seen(0.5, 64), Seen(0.5, 64), Seen(0.5, 64)));
}

TEST_F(Loaded, WithNoActiveRequestAChangeIsAppliedWithoutAnotherTask) {
  shared.settings.change({.set = {{"pcie-frac", "0.5"}, {"prefill-chunk", "64"}}});
  model.apply_settings();
  EXPECT_EQ(backend.placement.pcie_frac, 0.5);
  EXPECT_EQ(shared.activity.read().backend.prefill_chunk, 64);
  EXPECT_FALSE(shared.queue.take_task(ControlTask::When::between_requests));
}

TEST_F(Loaded, ThePromptCacheGetsWhatTheRamBudgetLeaves) {
  auto large = std::make_unique<test::SimulatedBackend>();
  large->facts.ram = {{"experts", 900 * kMiB}};
  LoadedModel limited(std::move(large), tokenizer, tokenizer.size(), shared, state / "profile.json", {},
                      {.bytes = kGiB + kDaemonRamBytes});
  for (const auto& [setting, mib] : {std::pair("auto", 124), {"100MiB", 100}, {"1GiB", 124}}) {
    shared.settings.change({.set = {{"prompt-cache", setting}}});
    limited.apply_settings();
    EXPECT_EQ(shared.activity.read().prompt_cache.limit_bytes, mib * kMiB);
  }
  EXPECT_THAT(shared.activity.read().backend.notes, ElementsAre(says("the RAM budget leaves no more")));
}

TEST_F(Loaded, RequestsBorrowFromThePromptCacheAndNoFurther) {
  shared.settings.change({.set = {{"prompt-cache", "auto"}}});
  LoadedModel limited(std::make_unique<test::SimulatedBackend>(), tokenizer, tokenizer.size(), shared,
                      state / "profile.json", {}, {.bytes = 128 * kMiB + kDaemonRamBytes});
  const auto cache_mib = [&] {
    limited.make_way_for_requests();
    return shared.activity.read().prompt_cache.limit_bytes / kMiB;
  };
  RamLease first(shared.request_ram);
  ASSERT_TRUE(first.resize(kRequestRamBytes));
  EXPECT_EQ(cache_mib(), 128);
  {
    RamLease second(shared.request_ram);
    ASSERT_TRUE(second.resize(96 * kMiB));
    EXPECT_EQ(cache_mib(), 32);
    EXPECT_FALSE(first.resize(kRequestRamBytes + 33 * kMiB));
    EXPECT_EQ(cache_mib(), 32);
  }
  EXPECT_EQ(cache_mib(), 128);
}

TEST_F(Loaded, ATaskThatCannotRunIsTold) {
  std::vector<std::string> reasons;
  const auto note = [&](const RequestError& error) { reasons.emplace_back(error.what()); };
  shared.queue.post({.run = [] { throw Error("no room"); }, .fail = note});
  shared.queue.post({.run = [] { throw DeviceFault("lost"); }, .fail = note});
  EXPECT_THROW(model.serve({}), DeviceFault);
  shared.queue.post({.fail = note});
  shared.queue.close({RequestError::Kind::internal, "lost"});
  shared.queue.post({.fail = note});
  EXPECT_THAT(reasons, ElementsAre("no room", "lost", "lost", "lost"));
}

TEST_F(Loaded, ARequestDuringCalibrationComesAtOnceAndWithTheSettingsInForce) {
  uint64_t steps = 0;
  const std::string end = calibrate_with([&] {
    steps = backend.facts.step_times.steps;
    submit(2);
    cancel.request_stop();
  });
  EXPECT_THAT(end, says("interrupted"));
  EXPECT_THAT(seen, ElementsAre(Seen({}, 4096), Seen({}, 4096)));
  EXPECT_EQ(backend.facts.step_times.steps, steps + 1 + 2);
  EXPECT_EQ(shared.activity.read().totals.generated_tokens, 2);
}

TEST_F(Loaded, InterruptingCalibrationRestoresTheOldValues) {
  EXPECT_THAT(calibrate_with([&] { cancel.request_stop(); }), says("interrupted", "old values are back"));
  EXPECT_EQ(backend.placement, Placement{});
  model.save_profile();
  shared.disk.flush();
  EXPECT_FALSE(std::filesystem::exists(state));
}

TEST_F(Loaded, AChangeOfSettingsEndsCalibration) {
  EXPECT_THAT(calibrate_with([&] { set({{"adapt-swaps", "7"}}); }), says("a setting was changed"));
  EXPECT_EQ(backend.placement, Placement{.adapt_swaps = 7});
}

TEST_F(Loaded, AReloadThatChangesNothingLeavesCalibrationAlone) {
  const std::string end = calibrate_with([&] {
    shared.settings.reload(shared.settings.at_start());
    const Placement on_trial = backend.placement;
    model.apply_settings();
    EXPECT_EQ(backend.placement, on_trial);
    shared.queue.post({.run = [&] { backend.before_step = [&] { cancel.request_stop(); }; }});
  });
  EXPECT_THAT(end, says("interrupted"));
}

TEST_F(Loaded, AReasonSaysWhenItComesFromCalibration) {
  shared.settings.read_calibration(state / "c.json", "");
  shared.settings.store_calibration({{"pf-prefetch-one", "off"}});
  model.apply_settings();
  EXPECT_THAT(shared.activity.read().backend.prefetch_one.reason, says("calibration"));
}

TEST_F(Loaded, TheProfileIsSavedOnceTheModelHasRun) {
  submit(2);
  model.serve({});
  model.save_profile();
  shared.disk.flush();
  EXPECT_THAT(read_profile(state / "profile.json"), ElementsAre(1.5, 0, 3));
}

}  // namespace
}  // namespace strata
