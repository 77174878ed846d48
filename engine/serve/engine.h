// The engine as the daemon sees it: models that load in the background, and a queue of requests that are
// each answered by a series of events.
//
// The engine owns the decode thread, which alone touches the back end. Any thread may call any method, and
// only the destructor waits for the decode thread. After a failure the destructor may wait for ever, for a
// dead GPU or a stuck thread, so end the process without running it.
#pragma once

#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <vector>

#include "engine/base/platform/request_ram.h"
#include "engine/serve/calibrate/calibration.h"
#include "engine/serve/model_loader.h"
#include "engine/serve/request/pending_calls.h"
#include "engine/serve/request/reply_event.h"
#include "engine/serve/request/request.h"
#include "engine/serve/request/request_queue.h"
#include "engine/serve/scheduler/activity.h"
#include "engine/settings/live_settings.h"

namespace strata::serve {

struct EngineStatus : LoadStatus {
  double uptime_seconds = 0;
  QueueStatus queue;
  Activity activity;  // While the model is unloaded, the back end's last status without its memory.
};

// Called on any thread.
struct EngineObserver {
  std::function<void()> ready;
  // Called exactly once, after every request's final event: with the reason if loading or the device failed,
  // and with none after drain() or stop().
  std::function<void(std::optional<std::string> failure)> stopped;
  std::function<void()> phase_changed = [] {};
};

struct EngineSources {
  // Reads the flags, the variables and the configuration file again.
  std::function<settings::Settings()> settings;
  BackendOpener backend = open_backend;
};

class Engine {
 public:
  // Starts the decode thread, which loads the model.
  Engine(const settings::Settings& settings, CpuPlan cpus, EngineObserver observer,
         EngineSources sources = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // These throw a RequestError until the first model has loaded, and while the engine stops.
  void require_ready() const;
  // As ModelCatalog's find() and list(), which may wait for the disk.
  [[nodiscard]] std::shared_ptr<OpenModel> model(std::string_view name = {}) const;
  [[nodiscard]] std::vector<ModelListing> models() const;

  [[nodiscard]] const CpuPlan& cpus() const;
  [[nodiscard]] EngineStatus status() const;
  // For the watchdog: a number that keeps changing while the work advances. Empty if there is no work.
  [[nodiscard]] std::optional<uint64_t> heartbeat() const;

  // Queues the choices of one call, of which there is at least one, or throws a RequestError and calls no
  // sink. Their model is loaded for them, once the requests for another have ended.
  void submit(std::vector<QueuedRequest> choices);

  // For what a request holds from its first byte to its last event. It may shrink after the engine has gone.
  [[nodiscard]] RamLease lease_ram(uint64_t assured_bytes = 0) const;

  // The settings in force, with their origins.
  [[nodiscard]] settings::Settings settings() const;

  // These throw an Error at once if the model is still loading or an argument is wrong, and then run
  // no callback.
  //
  // A change is done when it is stored and in force. Active requests keep the old values of the settings
  // that can change logits. If it takes a new load, and that fails, those settings get their old values back.
  void change_settings(settings::SettingsChange change, const Callbacks<>& callbacks);
  void reload_settings(const Callbacks<settings::Reloaded>& callbacks);
  // Done when the active requests have ended and the model is unloaded.
  void unload(const Callbacks<>& callbacks);
  // Fails while the model is unloaded.
  void read_residency(const Callbacks<std::vector<backend::LayerResidency>>& callbacks);
  // Calibration starts when the active requests have ended, and pauses for every later one.
  void calibrate(CalibrationCall call);
  void forget_calibration(const Callbacks<>& callbacks);

  // Refuses new requests, and stops when the accepted ones have been served.
  void drain();
  // Abandons the loading, or fails all requests after the current step.
  void stop();
  // Fails all requests and calls at once and reports that the engine has stopped, whatever the decode thread
  // is doing.
  void abandon(const std::optional<std::string>& failure);

 private:
  struct Impl;
  std::unique_ptr<Impl> impl_;
};

}  // namespace strata::serve
