#include "engine/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "engine/base/log.h"
#include "engine/platform/threads.h"

namespace strata {
namespace {

using Moment = Errand::Moment;

void log_reloaded(const Reloaded& reloaded) {
  log::info("the configuration was read again");
  if (!reloaded.overridden.empty())
    log::warning("run-time values override the change of {}", fmt::join(reloaded.overridden, ", "));
  if (!reloaded.need_restart.empty())
    log::warning("it takes a restart to change {}", fmt::join(reloaded.need_restart, ", "));
}

// One step of these can rightly take minutes, and each of their waits has a deadline of its own.
bool in_long_step(const EngineStatus& status) {
  if (status.phase != LoadStatus::Phase::loaded) return true;
  const auto reads_prompt = [](const Progress& request) { return request.generated_tokens == 0; };
  const Activity& activity = status.activity;
  return activity.backend.device == "cpu" &&
         (activity.calibrated_fraction || std::ranges::any_of(activity.batch, reads_prompt));
}

}  // namespace

struct Engine::State : Commons {
  State(const Settings& at_start, CpuPlan plan, EngineObserver watcher, EngineSources sources)
      : Commons{LiveSettings(at_start), std::move(plan)},
        observer(std::move(watcher)),
        read_settings(std::move(sources.settings)),
        keeper(*this, std::move(sources.backend), observer.phase_changed) {}

  // On the decode thread.
  void run(const std::stop_token& stop);
  void serve(const std::stop_token& stop);
  [[nodiscard]] std::optional<Clock::time_point> time_to_unload() const;
  void serve_unloaded(const std::stop_token& stop);
  void apply_settings(const Outcome<>& outcome);
  [[nodiscard]] Workplace& workplace() const;
  void calibrate(const CalibrationOrder& order);

  // On any thread.
  void commit(std::function<void()> store, Outcome<> outcome,
              RequestError::Kind refusal = RequestError::Kind::internal);
  void end(const std::optional<std::string>& failure);

  const EngineObserver observer;
  const std::function<Settings()> read_settings;
  const Clock::time_point started = Clock::now();
  OpenStreams streams;
  std::atomic<bool> draining = false;
  std::atomic<bool> ended = false;

  Keeper keeper;
  Clock::time_point last_used;
  std::jthread decode_thread;
};

void Engine::State::run(const std::stop_token& stop) {
  try {
    keeper.load(stop);
    observer.ready();
    serve(stop);
    queue.close(stopping_error());
    if (keeper.workplace() != nullptr) keeper.unload();
    scribe.flush();
    end(std::nullopt);
  } catch (const std::exception& error) {
    const bool abandoned_load = stop.stop_requested() && keeper.status().model == nullptr;
    end(abandoned_load ? std::nullopt : std::optional<std::string>(error.what()));
  }
}

void Engine::State::serve(const std::stop_token& stop) {
  last_used = Clock::now();
  while (queue.wait(stop, time_to_unload())) {
    if (queue.needs_model() && keeper.stale()) {
      log::warning("the model's file has been written to, so it is loaded again");
      keeper.unload();
    }
    if (keeper.workplace() == nullptr) serve_unloaded(stop);
    if (keeper.workplace() == nullptr) continue;

    if (workplace().scheduler.serve_waiting(stop)) last_used = Clock::now();
    if (const auto due = time_to_unload(); due && Clock::now() >= *due && !queue.needs_model()) {
      log::info("unloading the model, after {} without a request", settings.current().value("idle-unload"));
      keeper.unload();
    }
  }
}

std::optional<Clock::time_point> Engine::State::time_to_unload() const {
  const std::chrono::milliseconds quiet = settings.current().idle_unload;
  if (keeper.workplace() == nullptr || quiet.count() == 0) return std::nullopt;
  return last_used + quiet;
}

void Engine::State::serve_unloaded(const std::stop_token& stop) {
  std::optional<RequestError> failure;
  try {
    if (queue.needs_model()) keeper.load_again(stop);
  } catch (const RequestError& error) {
    failure = error;
  }
  last_used = Clock::now();
  if (keeper.workplace() != nullptr) return;

  while (const std::optional<Errand> errand = queue.take_errand(Moment::any_time)) {
    try {
      errand->run();
    } catch (const RequestError& error) {
      errand->fail(error);
    }
  }
  if (!failure) return;
  const size_t failed = queue.turn_away(*failure);
  board.update([&](Activity& activity) { activity.totals.failed += failed; });
}

Workplace& Engine::State::workplace() const {
  if (Workplace* loaded = keeper.workplace()) return *loaded;
  throw RequestError(RequestError::Kind::unavailable, "the model is unloaded; the next request loads it");
}

// The next load applies them anyway.
void Engine::State::apply_settings(const Outcome<>& outcome) {
  if (keeper.workplace() == nullptr) return outcome.done();
  // Only at need, since it holds new requests back until the running ones have ended.
  if (workplace().prefill_changed()) {
    queue.post({.moment = Moment::between_requests,
                .run = [this] { workplace().apply_prefill(); },
                .fail =
                    [](const RequestError& error) {
                      log::warning("the prefill settings are not in force: {}", error.what());
                    }});
  }
  queue.post({.run =
                  [this, done = outcome.done] {
                    workplace().apply_placement();
                    done();
                  },
              .fail = outcome.failed});
}

// A change is stored first, so that one that cannot be stored is never in force.
void Engine::State::commit(std::function<void()> store, Outcome<> outcome, RequestError::Kind refusal) {
  scribe.post([this, store = std::move(store), outcome = std::move(outcome), refusal] {
    try {
      store();
    } catch (const std::exception& error) {
      const std::string message = fmt::format("nothing was changed: {}", error.what());
      log::warning("{}", message);
      return outcome.failed({refusal, message});
    }
    const auto not_in_force = [failed = outcome.failed](const RequestError& error) {
      failed({error.kind(), fmt::format("the change is stored, but not in force: {}", error.what())});
    };
    queue.post({.moment = Moment::any_time,
                .run = [this, then = Outcome<>{outcome.done, not_in_force}] { apply_settings(then); },
                .fail = not_in_force});
  });
}

void Engine::State::calibrate(const CalibrationOrder& order) {
  const auto show = [this](std::optional<double> fraction) {
    board.update([&](Activity& activity) { activity.calibrated_fraction = fraction; });
    last_used = Clock::now();
  };
  const Tokenizer& tokenizer = keeper.status().model->tokenizer;
  const CalibrationHost host{
      .vocabulary = tokenizer.size(),
      .tokenize = [&](std::string_view text) { return tokenizer.encode(text, ControlTokens::as_text); },
      .report =
          [&](const CalibrationProgress& progress) {
            show(progress.fraction);
            order.progress(progress);
          }};
  const auto stepped = [this] {
    if (draining) throw stopping_error();
    board.update([](Activity& /*activity*/) {});  // for the pulse
  };
  if (board.read().calibrated_fraction) throw Error("a calibration is running already");
  show(0.0);
  CalibrationResult result;
  try {
    result = workplace().steward.calibrate(workplace().scheduler, host, order.budget_seconds, order.cancelled,
                                           decode_thread.get_stop_token(), stepped);
  } catch (...) {
    show(std::nullopt);
    throw;
  }
  show(std::nullopt);
  order.measured(result);
  commit([this, values = result.values] { settings.store_calibration(values); },
         {[this, done = order.stored.done] { done(settings.calibration_file()); }, order.stored.failed});
}

void Engine::State::end(const std::optional<std::string>& failure) {
  if (ended.exchange(true)) return;
  const auto kind =
      keeper.status().model != nullptr ? RequestError::Kind::internal : RequestError::Kind::unavailable;
  const RequestError error = failure ? RequestError(kind, *failure) : stopping_error();
  queue.close(error);
  streams.fail_all(error);
  observer.stopped(failure);
}

Engine::Engine(const Settings& settings, CpuPlan cpus, EngineObserver observer, EngineSources sources)
    : state_(std::make_unique<State>(settings, std::move(cpus), std::move(observer), std::move(sources))) {
  state_->decode_thread =
      std::jthread([state = state_.get()](const std::stop_token& stop) { state->run(stop); });
}

Engine::~Engine() {
  stop();
  state_->decode_thread.join();
  state_->scribe.flush();  // Its tasks use the rest.
}

const ServedModel& Engine::model() const {
  state_->queue.require_open();
  if (const ServedModel* model = state_->keeper.status().model) return *model;
  throw RequestError(RequestError::Kind::unavailable, "the model is still loading");
}

void Engine::require_ready() const { static_cast<void>(model()); }

const CpuPlan& Engine::cpus() const { return state_->cpus; }

EngineStatus Engine::status() const {
  // The keeper comes first: once it has a model, the board has the back end's status.
  EngineStatus status{state_->keeper.status(),
                      std::chrono::duration<double>(Clock::now() - state_->started).count(),
                      state_->queue.status(), state_->board.read()};
  status.activity.totals.cancelled += status.queue.cancelled;
  return status;
}

// Page faults count, since experts that stay in the file come at the disk's pace.
std::optional<uint64_t> Engine::pulse() const {
  const EngineStatus now = status();
  if (now.queue.idle) return std::nullopt;
  return now.activity.updates + now.loaded_bytes + major_page_faults() +
         (in_long_step(now) ? cpu_nanoseconds(state_->decode_thread.native_handle()) : 0);
}

void Engine::submit(Request request, EventSink sink, std::stop_token cancelled) {
  const ServedModel& served = model();
  fit_to_context(request, served.context);
  if (request.sampling.top_k >= served.vocabulary) request.sampling.top_k = 0;
  state_->queue.push({std::move(request), state_->streams.add(std::move(sink)), std::move(cancelled)});
}

Settings Engine::settings() const { return state_->settings.current(); }

void Engine::change_settings(SettingsChange change, Outcome<> outcome) {
  check_change(change);
  require_ready();
  outcome = state_->streams.add(outcome);
  state_->commit([state = state_.get(), change = std::move(change)] { state->settings.change(change); },
                 std::move(outcome));
}

void Engine::reload_settings(Outcome<Reloaded> outcome) {
  require_ready();
  outcome = state_->streams.add(outcome);
  const auto reloaded = std::make_shared<Reloaded>();
  const auto reload = [state = state_.get(), reloaded] {
    *reloaded = state->settings.reload(state->read_settings());
    log_reloaded(*reloaded);
  };
  state_->commit(reload,
                 {[reloaded, done = std::move(outcome.done)] { done(*reloaded); }, std::move(outcome.failed)},
                 RequestError::Kind::invalid);
}

void Engine::read_residency(Outcome<std::vector<LayerResidency>> outcome) {
  require_ready();
  outcome = state_->streams.add(outcome);
  state_->queue.post({.moment = Moment::any_time,
                      .run =
                          [state = state_.get(), done = std::move(outcome.done)] {
                            state->workplace().scheduler.publish_backend();
                            done(state->workplace().backend->residency());
                          },
                      .fail = std::move(outcome.failed)});
}

void Engine::calibrate(CalibrationOrder order) {
  require_ready();
  const std::shared_ptr<Stream> stream = state_->streams.add_call(order.stored.failed);
  order.progress = stream->guard(std::move(order.progress));
  order.measured = stream->guard(std::move(order.measured));
  order.stored = stream->guard(std::move(order.stored));
  auto failed = order.stored.failed;
  state_->queue.post({.moment = Moment::between_requests,
                      .run = [state = state_.get(), order = std::move(order)] { state->calibrate(order); },
                      .fail = std::move(failed)});
}

void Engine::forget_calibration(Outcome<> outcome) {
  require_ready();
  outcome = state_->streams.add(outcome);
  state_->commit([state = state_.get()] { state->settings.store_calibration({}); }, std::move(outcome));
}

void Engine::drain() {
  if (state_->keeper.status().model == nullptr) return stop();
  state_->draining = true;
  // In case the last step should outlast the stop's patience.
  state_->queue.post({.moment = Moment::any_time,
                      .run = [state = state_.get()] { state->workplace().steward.save_profile(); },
                      .fail = [](const RequestError& /*error*/) {}});
  state_->queue.drain(stopping_error());
}

void Engine::stop() { state_->decode_thread.request_stop(); }

void Engine::abandon(const std::optional<std::string>& failure) {
  state_->end(failure);
  stop();
}

}  // namespace strata
