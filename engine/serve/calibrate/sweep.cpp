#include "engine/serve/calibrate/sweep.h"

#include <algorithm>
#include <array>
#include <cassert>
#include <cmath>
#include <map>
#include <numeric>
#include <utility>

#include "engine/base/error.h"
#include "engine/serve/calibrate/trials.h"
#include "engine/serve/calibrate/tunables.h"
#include "engine/settings/lookup.h"
#include "engine/settings/table.h"

namespace strata::serve {
namespace {

using Verdict = Comparison::Verdict;

constexpr int kTrialsInRound = 4;
constexpr int kRoundsToKeep = 3;
constexpr int kStepControlRounds = 4;
constexpr int kPromptControlRounds = 2;
constexpr double kExpectedRounds = 1.6;  // for each candidate, since most lose their first round
constexpr double kLeastNoise = 0.01;     // A few rounds cannot show that the noise is lower.

// The lengths of trials when there is time enough.
constexpr int kTimedSteps = 96;
constexpr int kSettlingSteps = 100;
constexpr int kPromptTokens = 4096;
// The shortest that are worth timing.
constexpr int kLeastSteps = 4;
constexpr int kLeastPromptTokens = 512;

double mean(const std::vector<double>& values) {
  return std::reduce(values.begin(), values.end()) / static_cast<double>(values.size());
}

struct TrialTiming {
  double setup_seconds = 0;  // of a trial, before its first timed step
  double step_seconds = 0;
};

// The rounds of one comparison.
struct RoundTotals {
  std::vector<double> gains;  // logarithms, so that winning and losing by the same factor cancel
  std::array<double, 2> seconds{};
  double tokens = 0;  // of each arm

  void write_to(Comparison& line) const {
    line.rounds = static_cast<int>(gains.size());
    if (gains.empty()) return;
    line.from_rate = tokens / seconds[0];
    line.to_rate = tokens / seconds[1];
    line.gain = std::expm1(mean(gains));
  }
};

class Sweep {
 public:
  Sweep(backend::Backend& backend, settings::Settings settings, const SweepHooks& hooks,
        double budget_seconds)
      : backend_(backend),
        hooks_(hooks),
        trials_(backend, hooks, budget_seconds),
        best_(std::move(settings)) {}

  CalibrationResult run() {
    const TrialTiming timing = warm_up();
    std::vector<Tunable> tunables = tunables_for(backend_.status(), best_);
    std::erase_if(tunables, [&](const Tunable& tunable) { return leave_alone(tunable); });
    plan(tunables, timing);
    for (Tunable& tunable : tunables) try_candidates(tunable);

    for (const settings::Assignment& value : best_.values) {
      if (value.origin == settings::Origin::calibration) result_.values[value.name] = value.value;
    }
    result_.seconds = trials_.seconds_used();
    return std::move(result_);
  }

 private:
  TrialTiming warm_up() {
    report("warming up");
    const double affordable = trials_.seconds_left() / 50 / measure_timing(kLeastSteps).step_seconds;
    return measure_timing(static_cast<int>(std::clamp<double>(affordable, kLeastSteps, kSettlingSteps)));
  }

  TrialTiming measure_timing(int steps) {
    const TrialText text = trials_.for_steps(0, steps);
    while (trials_.seconds_left() > 0) {
      const double start = trials_.seconds_used();
      if (const std::optional<Trial> trial = trials_.run(text, best_.backend.placement))
        return {trials_.seconds_used() - start - trial->seconds, trial->seconds / text.timed_steps};
    }
    throw Error("the time ran out before the model had warmed up; allow more with --seconds");
  }

  bool leave_alone(const Tunable& tunable) {
    const settings::Origin origin = best_.origin(tunable.setting);
    if (origin <= settings::Origin::calibration) return false;
    result_.comparisons.push_back({.setting = tunable.setting,
                                   .from = tunable.value,
                                   .verdict = Verdict::left_alone,
                                   .reason = std::string(settings::origin_name(origin))});
    return true;
  }

  // Shortens the trials until the sweep fits the time. The steps in which the expert cache settles cannot be
  // cut, so the settings that need them come last, and get the time that is left.
  void plan(const std::vector<Tunable>& tunables, const TrialTiming& timing) {
    constexpr double kShareOfPlainSteps = 0.4;
    double rounds = kStepControlRounds + kRoundsToKeep;  // Even a lone candidate must have time to win.
    bool only_plain_steps = true;
    for (const Tunable& tunable : tunables) {
      comparisons_planned_ += tunable.candidates.size();
      if (tunable.workload == Workload::steps)
        rounds += kExpectedRounds * static_cast<double>(tunable.candidates.size());
      only_plain_steps = only_plain_steps && tunable.workload == Workload::steps;
    }
    const double seconds = trials_.seconds_left() * (only_plain_steps ? 2 : 1) * kShareOfPlainSteps;
    const double steps = (seconds / (rounds * kTrialsInRound) - timing.setup_seconds) / timing.step_seconds;
    const double scale = std::clamp(steps / kTimedSteps, 0.0, 1.0);
    timed_steps_ = std::max(kLeastSteps, static_cast<int>(scale * kTimedSteps));
    prompt_tokens_ = std::max(kLeastPromptTokens, static_cast<int>(scale * kPromptTokens));
    round_seconds_[Workload::settled_steps] =
        kTrialsInRound * (kSettlingSteps + timed_steps_) * timing.step_seconds;
  }

  void try_candidates(Tunable& tunable) {
    assert(!settings::setting_named(tunable.setting).changes_bits);
    for (const std::string& candidate : tunable.candidates) {
      const Comparison line = compare(tunable, candidate);
      result_.comparisons.push_back(line);
      ++comparisons_done_;
      if (line.verdict == Verdict::kept) tunable.value = candidate;
      // The default prefetch depth is only a guess from the kind of GPU, so its value is stored whichever arm
      // wins.
      if (line.verdict == Verdict::kept || (line.prefill && line.verdict != Verdict::no_time))
        settings::assign(best_, {tunable.setting, tunable.value, settings::Origin::calibration});
    }
  }

  Comparison compare(const Tunable& tunable, const std::string& candidate) {
    Comparison line{tunable.setting, tunable.value, candidate, tunable.workload == Workload::prompts};
    if (trials_.seconds_left() < round_seconds_[tunable.workload] * kRoundsToKeep) return line;
    const std::optional<double> noise = noise_of(line.prefill);
    if (!noise) return line;
    line.noise = *noise;

    settings::Settings other = best_;
    settings::assign(other, {tunable.setting, candidate});
    RoundTotals totals;
    while (run_round(tunable.workload, other, fmt::format("{} {}", tunable.setting, candidate), totals)) {
      totals.write_to(line);
      const bool last = line.rounds == kRoundsToKeep;
      const bool winning = totals.gains.back() > 0 && line.gain > (last ? line.noise : line.noise / 2);
      if (winning && !last) continue;
      line.verdict = winning                   ? Verdict::kept
                     : line.gain < -line.noise ? Verdict::slower
                                               : Verdict::within_noise;
      break;
    }
    return line;
  }

  // The noise is twice the standard deviation of one A/A round's gain. That is over three deviations of the
  // mean of kRoundsToKeep rounds. Empty if the time ran out.
  std::optional<double> noise_of(bool prefill) {
    if (const auto known = noise_.find(prefill); known != noise_.end()) return known->second;
    RoundTotals totals;
    double squares = 0;
    for (int round = 0; round < (prefill ? kPromptControlRounds : kStepControlRounds); ++round) {
      if (!run_round(prefill ? Workload::prompts : Workload::steps, best_, "the noise between equal runs",
                     totals))
        return std::nullopt;
      squares += totals.gains.back() * totals.gains.back();
    }
    Comparison line{.prefill = prefill, .verdict = Verdict::control};
    totals.write_to(line);
    line.noise = std::max(kLeastNoise, 2 * std::sqrt(squares / line.rounds));
    result_.comparisons.push_back(line);
    return noise_[prefill] = line.noise;
  }

  // False if the time ran out. A round that other work has disturbed starts again, on new texts.
  bool run_round(Workload workload, const settings::Settings& other, const std::string& name,
                 RoundTotals& totals) {
    // A workload's first trial has one-off costs, which would all fall on A, so it is not counted.
    if (std::exchange(workload_, workload) != workload) trials_.run(text_for(workload), placement_of(best_));
    while (trials_.seconds_left() > 0) {
      const double start = trials_.seconds_used();
      const std::array texts = {text_for(workload), text_for(workload)};
      std::vector<Trial> done;
      for (const settings::Settings* arm :
           std::array<const settings::Settings*, kTrialsInRound>{&best_, &other, &other, &best_}) {
        report(name);
        std::optional<Trial> trial = trials_.run(texts[done.size() % 2], placement_of(*arm));
        if (!trial) break;
        done.push_back(std::move(*trial));
      }
      if (done.size() < kTrialsInRound) continue;

      require_same(done[0], done[2], name);
      require_same(done[1], done[3], name);
      totals.gains.push_back(std::log(done[0].seconds / done[2].seconds * done[3].seconds / done[1].seconds) /
                             2);
      totals.seconds[0] += done[0].seconds + done[3].seconds;
      totals.seconds[1] += done[1].seconds + done[2].seconds;
      totals.tokens += texts[0].timed_tokens() + texts[1].timed_tokens();
      round_seconds_[workload] = trials_.seconds_used() - start;
      return true;
    }
    return false;
  }

  // With adapt-overlap auto, each change of the swaps' settings would start its measurement again, and so run
  // half of the next steps the slower way. Trials of those settings keep to what it has decided.
  [[nodiscard]] backend::Placement placement_of(const settings::Settings& arm) const {
    backend::Placement placement = arm.backend.placement;
    if (workload_ == Workload::settled_steps && !placement.adapt_overlap)
      placement.adapt_overlap = backend_.status().overlap.on;
    return placement;
  }

  TrialText text_for(Workload workload) {
    if (workload == Workload::prompts) return trials_.for_prefill(prompt_tokens_);
    return trials_.for_steps(workload == Workload::settled_steps ? kSettlingSteps : 0, timed_steps_);
  }

  void require_same(const Trial& one, const Trial& other, std::string_view name) {
    if (one.tokens != other.tokens || one.last_logprob != other.last_logprob) {
      throw Error(
          "the two arms of {} gave different results, which no placement may do; nothing was stored. "
          "Check the memory and any overclocking, and report it if they are sound",
          name);
    }
    result_.tokens_compared += one.tokens.size();
  }

  void report(const std::string& doing) const {
    const double used = trials_.seconds_used();
    const double by_time = used / (used + trials_.seconds_left());
    const double by_work =
        static_cast<double>(comparisons_done_) / static_cast<double>(comparisons_planned_ + 1);
    hooks_.report({std::min(1.0, std::max(by_time, by_work)), doing});
  }

  backend::Backend& backend_;
  const SweepHooks& hooks_;
  Trials trials_;
  settings::Settings best_;
  Workload workload_ = Workload::steps;  // of the latest trial
  int timed_steps_ = 0;
  int prompt_tokens_ = 0;
  size_t comparisons_planned_ = 0;
  size_t comparisons_done_ = 0;
  std::map<Workload, double> round_seconds_;  // the latest, or an estimate
  std::map<bool, double> noise_;              // by whether prompts are timed
  CalibrationResult result_;
};

}  // namespace

CalibrationResult sweep_placements(backend::Backend& backend, const settings::Settings& settings,
                                   const SweepHooks& hooks, double budget_seconds) {
  return Sweep(backend, settings, hooks, budget_seconds).run();
}

}  // namespace strata::serve
