#include "engine/live/steward.h"

#include <algorithm>
#include <utility>

#include "engine/base/log.h"
#include "engine/base/units.h"
#include "engine/live/records.h"
#include "engine/platform/memory.h"

namespace strata {
namespace {

constexpr std::chrono::minutes kProfilePeriod{5};

// Origins count, since calibration leaves alone what the user has set.
bool same_values(const Settings& one, const Settings& other) {
  return std::ranges::all_of(one.values, [&](const Assignment& given) {
    return given.value == other.value(given.name) && given.origin == other.origin(given.name);
  });
}

}  // namespace

Steward::Steward(Backend& backend, PromptCache& prompts, LiveSettings& settings, Scribe& scribe,
                 std::filesystem::path profile_file)
    : backend_(backend),
      prompts_(prompts),
      settings_(settings),
      scribe_(scribe),
      profile_file_(std::move(profile_file)),
      saved_steps_(backend.status().step_times.steps) {}

void Steward::apply_placement() {
  Settings next = settings_.current();
  if (calibrating_ && applied_ && same_values(next, *applied_)) return;  // The trial keeps its placement.
  log_changes(next);
  ++applications_;
  // "auto" goes by the RAM that is free at the moment, so it is not worked out again without need.
  if (!applied_ || applied_->prompt_cache_bytes != next.prompt_cache_bytes)
    limit_prompt_cache(next.prompt_cache_bytes);
  backend_.set_placement(next.backend.placement);
  applied_ = std::move(next);
}

void Steward::apply_prefill() {
  const BackendOptions options = settings_.current().backend;
  backend_.set_prefill(options.prefill_chunk, options.pf_fused);
}

void Steward::limit_prompt_cache(std::optional<uint64_t> bytes) {
  const uint64_t held = prompts_.status().bytes;
  const uint64_t available = available_ram_bytes();
  prompt_cache_note_.clear();
  if (bytes && *bytes > held && *bytes - held > available) {
    prompt_cache_note_ = fmt::format("the prompt cache may take {}, not {}, since there is no more RAM",
                                     format_bytes(held + available), format_bytes(*bytes));
    log::warning("{}", prompt_cache_note_);
    bytes = held + available;
  }
  prompts_.set_limit(bytes);
}

void Steward::log_changes(const Settings& next) const {
  for (const Assignment& now : next.values) {
    const bool news = applied_ ? now.value != applied_->value(now.name)
                               : now.origin == Origin::calibration || now.origin == Origin::run_time;
    if (news) log::info("{} is {} ({})", now.name, now.value, origin_name(now.origin));
  }
  const BackendStatus status = backend_.status();
  // A back end with a GPU logs its own decision.
  if (status.device == "cpu" &&
      (!applied_ || applied_->value("adapt-overlap") != next.value("adapt-overlap")))
    log::info("swap overlap is off: {}", status.overlap.reason);
}

void Steward::review(BackendStatus& status) {
  const auto credit = [&](std::string_view setting, Decision& decision) {
    if (applied_ && applied_->origin(setting) == Origin::calibration && decision.reason == "by setting")
      decision.reason = "by calibration on this machine";
  };
  credit("adapt-overlap", status.overlap);
  credit("pf-prefetch-one", status.prefetch_one);
  if (!prompt_cache_note_.empty()) status.notes.push_back(prompt_cache_note_);
  if (!calibrating_ && Clock::now() - saved_at_ >= kProfilePeriod) save_profile();
}

void Steward::save_profile() {
  const uint64_t steps = backend_.status().step_times.steps;
  if (std::exchange(saved_steps_, steps) == steps) return;
  saved_at_ = Clock::now();
  std::vector<float> uses = backend_.use_profile();
  if (uses.empty()) return;
  scribe_.post([&settings = settings_, file = profile_file_, uses = std::move(uses)] {
    settings.claim_folder();
    write_profile(file, uses);
  });
}

CalibrationResult Steward::calibrate(Scheduler& scheduler, CalibrationHost host, double budget_seconds,
                                     const std::stop_token& cancelled, const std::stop_token& stop,
                                     const std::function<void()>& stepped) {
  const Settings start = settings_.current();
  const uint64_t applications = applications_;
  const auto restore = [&] { backend_.set_placement(settings_.current().backend.placement); };
  host.seconds = [] { return std::chrono::duration<double>(Clock::now().time_since_epoch()).count(); };
  host.give_way = [&] {
    stepped();
    const bool served = scheduler.serve_waiting(stop, restore);
    if (served) prompts_.vacate();
    if (stop.stop_requested()) throw Error("the daemon is stopping");
    if (cancelled.stop_requested()) throw Error("it was interrupted");
    if (applications_ != applications) throw Error("a setting was changed");
    return served;
  };
  const auto finish = [&] {
    calibrating_ = false;
    restore();
    scheduler.publish_backend();
    saved_steps_ = backend_.status().step_times.steps;  // Its texts alone are no reason to save the profile.
  };

  save_profile();
  prompts_.vacate();
  log::info("calibrating, for up to {:.0f} s", budget_seconds);
  calibrating_ = true;
  try {
    CalibrationResult result = strata::calibrate(backend_, start, host, budget_seconds);
    finish();
    return result;
  } catch (const DeviceFault&) {
    throw;
  } catch (const std::exception& error) {
    finish();
    const std::string message =
        fmt::format("calibration stopped, and the old values are back: {}", error.what());
    log::warning("{}", message);
    throw Error("{}", message);
  }
}

}  // namespace strata
