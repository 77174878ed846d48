// The engine as the daemon sees it: a model that loads in the background, and a queue of requests that are
// each answered by a stream of events.
//
// The engine owns the decode thread, which alone touches the back end. Any thread may call any method, and
// only the destructor waits for the decode thread.
#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>

#include "engine/calibrate/calibration.h"
#include "engine/generate/activity.h"
#include "engine/generate/event.h"
#include "engine/generate/queue.h"
#include "engine/generate/request.h"
#include "engine/generate/sampling_defaults.h"
#include "engine/live/live_settings.h"
#include "engine/platform/cpu_plan.h"
#include "engine/text/chat.h"
#include "engine/text/tokenizer.h"

namespace strata {

// What it takes to make a request and to read its reply. Immutable.
struct ServedModel {
  std::string name;
  std::filesystem::path path;
  std::string architecture;
  int vocabulary = 0;
  int context = 0;
  SamplingOptions sampling;  // as the file recommends
  Tokenizer tokenizer;
  ChatFormat chat_format;
  ChatSampling chat_sampling;
};

struct EngineStatus {
  double uptime_seconds = 0;
  uint64_t loaded_bytes = 0;
  uint64_t total_bytes = 0;            // 0 until the first weights have been read
  const ServedModel* model = nullptr;  // null while loading
  std::optional<double> load_seconds;  // empty while loading
  QueueStatus queue;
  Activity activity;
};

// Called on the decode thread.
struct EngineObserver {
  std::function<void()> ready;
  // Comes exactly once, after every request's last event: with the reason if loading or the device failed,
  // and with none after stop().
  std::function<void(std::optional<std::string> failure)> stopped;
};

// The two ways in which a call that takes time can end. Exactly one is called, on any thread.
template <class... Result>
struct Outcome {
  std::function<void(const Result&...)> done;
  std::function<void(const RequestError&)> failed;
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
  Engine(const Settings& settings, CpuPlan cpus, EngineObserver observer);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // A RequestError while it loads. The model lives as long as the engine.
  [[nodiscard]] const ServedModel& model() const;
  [[nodiscard]] const CpuPlan& cpus() const;
  [[nodiscard]] EngineStatus status() const;

  // Queues a request, or throws a RequestError and never calls the sink.
  void submit(Request request, EventSink sink, std::stop_token cancelled);

  // Those in force, with their origins.
  [[nodiscard]] Settings settings() const;

  // These throw an Error at once if the model is still loading or the call is wrong, and call nothing then.
  //
  // A change is done when it is stored and in force. The running request keeps the old values of the settings
  // that can change bits.
  void change_settings(SettingsChange change, Outcome<> outcome);
  void read_residency(Outcome<std::vector<LayerResidency>> outcome);
  // It starts when the running request has ended, and gives way to every other.
  void calibrate(CalibrationOrder order);
  void forget_calibration(Outcome<> outcome);

  // Abandons the loading, or fails all requests after the current step.
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strata
