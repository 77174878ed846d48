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

#include "engine/backend/options.h"
#include "engine/generate/activity.h"
#include "engine/generate/event.h"
#include "engine/generate/queue.h"
#include "engine/generate/request.h"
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

class Engine {
 public:
  // Starts the decode thread, which loads the model.
  Engine(std::filesystem::path model, const BackendOptions& options, CpuPlan cpus, EngineObserver observer);
  Engine(const Engine&) = delete;
  Engine& operator=(const Engine&) = delete;
  ~Engine();

  // A RequestError while it loads. The model lives as long as the engine.
  [[nodiscard]] const ServedModel& model() const;
  [[nodiscard]] const CpuPlan& cpus() const;
  [[nodiscard]] EngineStatus status() const;

  // Queues a request, or throws a RequestError and never calls the sink.
  void submit(Request request, EventSink sink, std::stop_token cancelled);

  // Abandons the loading, or fails all requests after the current step.
  void stop();

 private:
  struct State;
  std::unique_ptr<State> state_;
};

}  // namespace strata
