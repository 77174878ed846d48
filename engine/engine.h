// The engine as the daemon sees it: a model that loads in the background, and a queue of requests that are
// each answered by a stream of events.
//
// The engine owns the decode thread, which alone touches the back end. Any thread may call any method, and
// only the destructor waits for the decode thread. After a failure it may wait for ever, for a dead GPU or a
// stuck thread, so end the process without it.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "engine/calibrate/calibration.h"
#include "engine/generate/event.h"
#include "engine/generate/request.h"
#include "engine/keeper.h"
#include "engine/open_streams.h"

namespace strata {

struct EngineStatus : LoadStatus {
  double uptime_seconds = 0;
  QueueStatus queue;
  Activity activity;  // While the model is unloaded, the back end's last status without its memory.
};

// Called on any thread.
struct EngineObserver {
  std::function<void()> ready;
  // Comes exactly once, after every request's last event: with the reason if loading or the device failed,
  // and with none after drain() or stop().
  std::function<void(std::optional<std::string> failure)> stopped;
  std::function<void()> phase_changed = [] {};
};

struct EngineSources {
  // Reads the flags, the variables and the configuration file again.
  std::function<Settings()> settings;
  BackendOpener backend = open_backend;
};

struct CalibrationOrder {
  double budget_seconds = kDefaultCalibrationSeconds;
  std::stop_token cancelled;
  // These two are called on the decode thread.
  std::function<void(const CalibrationProgress&)> progress;
  std::function<void(const CalibrationResult&)> measured;
  Outcome<std::filesystem::path> stored;  // and in force
};

class Engine {
 public:
  // Starts the decode thread, which loads the model.
  Engine(const Settings& settings, CpuPlan cpus, EngineObserver observer, EngineSources sources = {});
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // A RequestError until it has loaded once, and while the engine stops. It lives as long as the engine.
  [[nodiscard]] const ServedModel& model() const;
  [[nodiscard]] const CpuPlan& cpus() const;
  [[nodiscard]] EngineStatus status() const;
  // A number that changes as long as the work advances. Empty if there is no work.
  [[nodiscard]] std::optional<uint64_t> pulse() const;

  // Queues a request, or throws a RequestError and never calls the sink. An unloaded model is loaded for it.
  void submit(Request request, EventSink sink, std::stop_token cancelled);

  // Those in force, with their origins.
  [[nodiscard]] Settings settings() const;

  // These throw an Error at once if the model is still loading or the call is wrong, and call nothing then.
  //
  // A change is done when it is stored and in force. Running requests keep the old values of the settings
  // that can change bits.
  void change_settings(SettingsChange change, Outcome<> outcome);
  void reload_settings(Outcome<Reloaded> outcome);
  // Fails while the model is unloaded.
  void read_residency(Outcome<std::vector<LayerResidency>> outcome);
  // It starts when the running requests have ended, and gives way to every other.
  void calibrate(CalibrationOrder order);
  void forget_calibration(Outcome<> outcome);

  // Refuses new requests, and stops when the others have been served.
  void drain();
  // Abandons the loading, or fails all requests after the current step.
  void stop();
  // Fails all requests and calls at once and counts as stopped, whatever the decode thread is doing.
  void abandon(const std::optional<std::string>& failure);

 private:
  void require_ready() const;

  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strata
