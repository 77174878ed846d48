#include "engine/serve/engine.h"

#include <fmt/format.h>

#include <algorithm>
#include <atomic>
#include <thread>
#include <utility>

#include "engine/base/log.h"
#include "engine/base/platform/threads.h"
#include "engine/serve/loaded_model.h"

namespace strata::serve {
namespace {

using When = ControlTask::When;

void log_reloaded(const settings::Reloaded& reloaded) {
  log::info("the configuration was read again");
  if (!reloaded.overridden.empty())
    log::warning("run-time values override the change of {}", fmt::join(reloaded.overridden, ", "));
  if (!reloaded.need_restart.empty())
    log::warning("it takes a restart to change {}", fmt::join(reloaded.need_restart, ", "));
}

// A load, an unload, and a prefill chunk on the CPU can each take minutes without publishing any progress.
// Every wait inside them has its own deadline, so the decode thread's CPU time can stand in for progress.
bool in_long_operation(const EngineStatus& status) {
  if (status.phase != LoadStatus::Phase::loaded) return true;
  const auto prefilling = [](const RequestProgress& request) { return request.generated_tokens == 0; };
  const Activity& activity = status.activity;
  return !activity.backend.has_gpu() &&
         (activity.calibrated_fraction || std::ranges::any_of(activity.batch, prefilling));
}

}  // namespace

struct Engine::Impl : EngineShared {
  Impl(const settings::Settings& at_start, CpuPlan plan, EngineObserver watcher, EngineSources sources)
      : EngineShared{settings::LiveSettings(at_start), std::move(plan),
                     std::make_shared<RequestRam>([this] { make_way_for_requests(); })},
        observer(std::move(watcher)),
        read_settings(std::move(sources.settings)),
        loader(*this, catalog, std::move(sources.backend), observer.phase_changed) {}

  // These run on the decode thread.
  void run(const std::stop_token& stop);
  void serve(const std::stop_token& stop);
  [[nodiscard]] std::optional<Clock::time_point> time_to_unload() const;
  [[nodiscard]] std::optional<Clock::time_point> deadline() const;
  void load_first(const std::stop_token& stop);
  [[nodiscard]] std::shared_ptr<OpenModel> loaded_or_default() const;
  void load_what_is_needed(const std::stop_token& stop);
  void load_as_set(const settings::SettingValues& before, bool other_model);
  [[nodiscard]] LoadedModel& require_loaded() const;

  // These run on any thread.
  void make_way_for_requests();
  void store_and_apply(std::function<void()> store, Callbacks<> callbacks,
                       RequestError::Kind refusal = RequestError::Kind::internal);
  void end(const std::optional<std::string>& failure);

  const EngineObserver observer;
  const std::function<settings::Settings()> read_settings;
  const Clock::time_point started = Clock::now();
  PendingCalls pending;
  std::atomic<bool> ended = false;

  ModelCatalog catalog{settings};
  ModelLoader loader;
  std::jthread decode_thread;
};

void Engine::Impl::run(const std::stop_token& stop) {
  try {
    load_first(stop);
    observer.ready();
    serve(stop);
    queue.close(stopping_error());
    loader.unload();
    disk.flush();
    end(std::nullopt);
  } catch (const std::exception& error) {
    const bool abandoned_load = stop.stop_requested() && loader.status().model == nullptr;
    end(abandoned_load ? std::nullopt : std::optional<std::string>(error.what()));
  }
}

// A stored value must never prevent a start, since only a running daemon can reset it.
void Engine::Impl::load_first(const std::stop_token& stop) {
  try {
    loader.load_first(stop);
  } catch (const DeviceFault&) {
    throw;
  } catch (const Error& error) {
    if (stop.stop_requested() || !settings.ignore_stored_reloading_settings()) throw;
    log::warning("the run-time values of model, context, kv and batch are set aside, since {}", error.what());
    loader.load_first(stop);
  }
}

void Engine::Impl::serve(const std::stop_token& stop) {
  while (queue.wait(stop, deadline())) {
    while (const std::optional<ControlTask> task = queue.take_task(When::between_loads)) task->attempt();
    load_what_is_needed(stop);
    if (loader.loaded() == nullptr) continue;

    loader.loaded()->serve(stop);
    loader.loaded()->use_idle_time();
    if (const auto due = time_to_unload();
        due && Clock::now() >= *due && !queue.needed_model(loader.model())) {
      log::info("unloading the model, after {} without a request", settings.current().value("idle-unload"));
      loader.unload();
    }
  }
}

std::optional<Clock::time_point> Engine::Impl::time_to_unload() const {
  const std::chrono::milliseconds idle = settings.current().idle_unload;
  if (loader.loaded() == nullptr || idle.count() == 0) return std::nullopt;
  return loader.loaded()->last_used() + idle;
}

std::optional<Clock::time_point> Engine::Impl::deadline() const {
  if (loader.loaded() == nullptr) return std::nullopt;
  const auto unload = time_to_unload();
  const auto idle = loader.loaded()->idle_deadline();
  return unload && (!idle || unload < idle) ? unload : idle;
}

std::shared_ptr<OpenModel> Engine::Impl::loaded_or_default() const {
  return loader.model() ? loader.model() : catalog.default_model();
}

// A failed load fails the requests for that model, and the tasks that it was loaded for.
void Engine::Impl::load_what_is_needed(const std::stop_token& stop) {
  const std::shared_ptr<OpenModel> for_tasks = loaded_or_default();
  const std::shared_ptr<OpenModel> needed = queue.needed_model(for_tasks);
  if (!needed || (needed == loader.model() && !loader.stale())) return;
  if (needed == loader.model()) log::warning("the model's file has been written to, so it is loaded again");
  try {
    loader.load(needed, stop);
  } catch (const RequestError& error) {
    const size_t failed = queue.fail_waiting(*needed, error);
    activity.update([&](Activity& now) { now.totals.failed += failed; });
    if (needed != for_tasks) return;
    while (const std::optional<ControlTask> task = queue.take_task(When::between_requests))
      task->when == When::any_time ? task->attempt() : task->fail(error);
  }
}

// A new default model is opened first, so that a wrong name leaves the old one loaded.
void Engine::Impl::load_as_set(const settings::SettingValues& before, bool other_model) {
  try {
    const std::shared_ptr<OpenModel> model = other_model ? catalog.open_as_set() : loaded_or_default();
    loader.unload();
    catalog.unsettle_contexts();
    loader.load(model, decode_thread.get_stop_token());
    if (other_model) catalog.set_default(model);
  } catch (const DeviceFault&) {
    throw;
  } catch (const Error& error) {
    disk.submit([&] { settings.undo_reloading_settings(before); }).get();
    if (LoadedModel* model = loader.loaded()) {
      model->apply_settings();
    } else {
      catalog.unsettle_contexts();
    }
    throw RequestError(RequestError::Kind::invalid,
                       fmt::format("model, context, kv and batch keep their values: {}", error.what()));
  }
}

LoadedModel& Engine::Impl::require_loaded() const {
  if (LoadedModel* model = loader.loaded()) return *model;
  throw RequestError(RequestError::Kind::unavailable, "the model is unloaded; the next request loads it");
}

void Engine::Impl::make_way_for_requests() {
  const auto make_way = [this] {
    if (LoadedModel* model = loader.loaded()) model->make_way_for_requests();
  };
  queue.post({.run = make_way, .fail = [](const RequestError& /*error*/) {}});
}

// The path of every live change: the disk thread runs `store`, and then one control task applies the new
// settings. A change that cannot be stored is thus never in force.
void Engine::Impl::store_and_apply(std::function<void()> store, Callbacks<> callbacks,
                                   RequestError::Kind refusal) {
  disk.post([this, store = std::move(store), callbacks = std::move(callbacks), refusal] {
    const settings::Settings before = settings.current();
    const settings::SettingValues old_values = settings.run_time_values();
    try {
      store();
    } catch (const std::exception& error) {
      const std::string message = fmt::format("nothing was changed: {}", error.what());
      log::warning("{}", message);
      return callbacks.failed({refusal, message});
    }
    if (const settings::Settings after = settings.current(); settings::needs_reload(before, after)) {
      const auto load = [this, old_values, other_model = before.model != after.model, done = callbacks.done] {
        load_as_set(old_values, other_model);
        done();
      };
      return queue.post({.when = When::between_loads, .run = load, .fail = callbacks.failed});
    }
    const auto apply = [this, done = callbacks.done] {
      // An unloaded model gets the settings when it is next loaded.
      if (LoadedModel* model = loader.loaded()) model->apply_settings();
      done();
    };
    const auto not_in_force = [failed = callbacks.failed](const RequestError& error) {
      failed({error.kind(), fmt::format("the change is stored, but not in force: {}", error.what())});
    };
    queue.post({.run = apply, .fail = not_in_force});
  });
}

void Engine::Impl::end(const std::optional<std::string>& failure) {
  if (ended.exchange(true)) return;
  const auto kind =
      loader.status().model != nullptr ? RequestError::Kind::internal : RequestError::Kind::unavailable;
  const RequestError error = failure ? RequestError(kind, *failure) : stopping_error();
  queue.close(error);
  pending.fail_all(error);
  observer.stopped(failure);
}

Engine::Engine(const settings::Settings& settings, CpuPlan cpus, EngineObserver observer,
               EngineSources sources)
    : impl_(std::make_unique<Impl>(settings, std::move(cpus), std::move(observer), std::move(sources))) {
  impl_->decode_thread = std::jthread([impl = impl_.get()](const std::stop_token& stop) { impl->run(stop); });
}

Engine::~Engine() {
  stop();
  impl_->decode_thread.join();
  impl_->disk.flush();  // The disk thread's tasks use members that are destroyed before it is.
}

void Engine::require_ready() const {
  impl_->queue.require_open();
  if (!impl_->loader.status().model)
    throw RequestError(RequestError::Kind::unavailable, "the model is still loading");
}

std::shared_ptr<OpenModel> Engine::model(std::string_view name) const {
  require_ready();
  return impl_->catalog.find(name);
}

std::vector<ModelListing> Engine::models() const {
  require_ready();
  return impl_->catalog.list();
}

RamLease Engine::lease_ram(uint64_t assured_bytes) const {
  return RamLease(impl_->request_ram, assured_bytes);
}

const CpuPlan& Engine::cpus() const { return impl_->cpus; }

EngineStatus Engine::status() const {
  // The loader is read first: once it shows a model, the activity already has the back end's status.
  EngineStatus status{impl_->loader.status(),
                      std::chrono::duration<double>(Clock::now() - impl_->started).count(),
                      impl_->queue.status(), impl_->activity.read()};
  status.activity.totals.cancelled += status.queue.cancelled;
  return status;
}

// Reading counts as progress, since a step may wait long for experts from a slow disk.
std::optional<uint64_t> Engine::heartbeat() const {
  const EngineStatus now = status();
  if (now.queue.idle) return std::nullopt;
  return now.activity.updates + now.loaded_bytes + disk_activity() +
         (in_long_operation(now) ? cpu_nanoseconds(impl_->decode_thread.native_handle()) : 0);
}

void Engine::submit(std::vector<QueuedRequest> choices) {
  require_ready();
  for (auto& [request, sink, cancelled, model, ram] : choices) {
    check_fit(request.prompt.size(), request.max_tokens, model->context);
    if (request.sampling.top_k >= model->vocabulary) request.sampling.top_k = 0;
    sink = impl_->pending.add(std::move(sink));
    ram = impl_->request_ram;
  }
  impl_->queue.push_choices(std::move(choices));
}

settings::Settings Engine::settings() const { return impl_->settings.current(); }

void Engine::change_settings(settings::SettingsChange change, const Callbacks<>& callbacks) {
  settings::check_change(change);
  require_ready();
  impl_->store_and_apply([impl = impl_.get(), change = std::move(change)] { impl->settings.change(change); },
                         impl_->pending.add(callbacks));
}

void Engine::reload_settings(const Callbacks<settings::Reloaded>& callbacks) {
  require_ready();
  const Callbacks<settings::Reloaded> guarded = impl_->pending.add(callbacks);
  const auto reloaded = std::make_shared<settings::Reloaded>();
  const auto reload = [impl = impl_.get(), reloaded] {
    *reloaded = impl->settings.reload(impl->read_settings());
    log_reloaded(*reloaded);
  };
  impl_->store_and_apply(reload, {[reloaded, done = guarded.done] { done(*reloaded); }, guarded.failed},
                         RequestError::Kind::invalid);
}

void Engine::unload(const Callbacks<>& callbacks) {
  require_ready();
  const Callbacks<> guarded = impl_->pending.add(callbacks);
  const auto unload = [impl = impl_.get(), done = guarded.done] {
    impl->loader.unload();
    done();
  };
  impl_->queue.post({.when = When::between_loads, .run = unload, .fail = guarded.failed});
}

void Engine::read_residency(const Callbacks<std::vector<backend::LayerResidency>>& callbacks) {
  require_ready();
  const auto guarded = impl_->pending.add(callbacks);
  const auto read = [impl = impl_.get(), done = guarded.done] { done(impl->require_loaded().residency()); };
  impl_->queue.post({.run = read, .fail = guarded.failed});
}

void Engine::calibrate(CalibrationCall call) {
  require_ready();
  const std::shared_ptr<PendingCall> pending = impl_->pending.add_call(call.stored.failed);
  call.progress = pending->guard(std::move(call.progress));
  call.measured = pending->guard(std::move(call.measured));
  call.stored = pending->guard(std::move(call.stored));
  const auto run = [impl = impl_.get(), call] {
    const settings::SettingValues values =
        strata::serve::calibrate(impl->require_loaded(), *impl, call, impl->decode_thread.get_stop_token());
    impl->store_and_apply(
        [impl, values] { impl->settings.store_calibration(values); },
        {[file = impl->settings.calibration_file(), done = call.stored.done] { done(file); },
         call.stored.failed});
  };
  impl_->queue.post({.when = When::between_requests, .run = run, .fail = call.stored.failed});
}

void Engine::forget_calibration(const Callbacks<>& callbacks) {
  require_ready();
  impl_->store_and_apply([impl = impl_.get()] { impl->settings.store_calibration({}); },
                         impl_->pending.add(callbacks));
}

void Engine::drain() {
  if (impl_->loader.status().model == nullptr) return stop();
  // The unload saves the profile too, but the daemon may give up on a slow last step before that happens.
  impl_->queue.post({.run = [impl = impl_.get()] { impl->require_loaded().save_profile(); },
                     .fail = [](const RequestError& /*error*/) {}});
  impl_->queue.drain(stopping_error());
}

void Engine::stop() { impl_->decode_thread.request_stop(); }

void Engine::abandon(const std::optional<std::string>& failure) {
  impl_->end(failure);
  stop();
}

}  // namespace strata::serve
