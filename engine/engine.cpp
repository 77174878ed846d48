#include "engine/engine.h"

#include <atomic>
#include <thread>
#include <utility>

#include "engine/backend/open.h"
#include "engine/base/strings.h"
#include "engine/generate/scheduler.h"
#include "engine/model/shape.h"
#include "engine/platform/threads.h"

namespace strata {
namespace {

constexpr size_t kQueueCapacity = 64;

double seconds_since(Clock::time_point start) {
  return std::chrono::duration<double>(Clock::now() - start).count();
}

// Reads no weights, so whatever is wrong here is reported at once.
ServedModel describe(const gguf::Files& files) {
  const Shape shape = read_shape(files);
  const std::string_view given_name = files.has("general.name") ? files.text("general.name") : "";
  ServedModel model{.name = printable(given_name.empty() ? files.path().stem().string() : given_name),
                    .path = std::filesystem::absolute(files.path()),
                    .architecture = shape.architecture,
                    .vocabulary = shape.vocabulary,
                    .sampling = recommended_sampling(files),
                    .tokenizer = Tokenizer(files),
                    .chat_format = ChatFormat(files)};
  if (model.tokenizer.size() > model.vocabulary) {
    throw Error("{}: the tokenizer has {} tokens, but the model has embeddings for {}; download it again",
                files.path().string(), model.tokenizer.size(), model.vocabulary);
  }
  return model;
}

}  // namespace

struct Engine::State {
  void run(const std::stop_token& stop);
  void load_and_serve(const std::stop_token& stop);

  const std::filesystem::path path;
  const BackendOptions options;
  const CpuPlan cpus;
  const EngineObserver observer;
  const Clock::time_point started = Clock::now();

  std::atomic<uint64_t> loaded_bytes = 0;
  std::atomic<uint64_t> total_bytes = 0;
  std::unique_ptr<ServedModel> model;  // These two are written before `ready` is set, and never after.
  double load_seconds = 0;
  std::atomic<bool> ready = false;

  JobQueue queue{kQueueCapacity};
  ActivityBoard board;
  std::jthread decode_thread;  // Last, so that it is joined before the rest goes.
};

void Engine::State::run(const std::stop_token& stop) {
  std::optional<std::string> failure;
  try {
    load_and_serve(stop);
  } catch (const std::exception& error) {
    if (ready || !stop.stop_requested()) failure = error.what();
  }
  observer.stopped(std::move(failure));
}

void Engine::State::load_and_serve(const std::stop_token& stop) {
  // Every thread that the back end starts, CUDA's included, inherits this mask and not the decode core.
  place_this_thread(Role::housekeeping, cpus.housekeeping);
  const gguf::Files files(path);
  model = std::make_unique<ServedModel>(describe(files));
  const auto backend = open_backend(files, options, cpus, [&](uint64_t more_bytes, uint64_t all_bytes) {
    if (stop.stop_requested()) throw Error("loading was stopped");
    total_bytes = all_bytes;
    loaded_bytes += more_bytes;
  });
  model->context = backend->context();
  Scheduler scheduler(*backend, model->tokenizer, queue, board);

  place_this_thread(Role::decode, {cpus.decode});
  load_seconds = seconds_since(started);
  ready = true;
  observer.ready();
  scheduler.run(stop);
}

Engine::Engine(std::filesystem::path model, const BackendOptions& options, CpuPlan cpus,
               EngineObserver observer)
    : state_(new State{std::move(model), options, std::move(cpus), std::move(observer)}) {
  state_->decode_thread =
      std::jthread([state = state_.get()](const std::stop_token& stop) { state->run(stop); });
}

Engine::~Engine() = default;

const ServedModel& Engine::model() const {
  if (!state_->ready) throw RequestError(RequestError::Kind::unavailable, "the model is still loading");
  return *state_->model;
}

const CpuPlan& Engine::cpus() const { return state_->cpus; }

EngineStatus Engine::status() const {
  const bool ready = state_->ready;  // Read first: once it is set, the board has the back end's status.
  EngineStatus status{.uptime_seconds = seconds_since(state_->started),
                      .loaded_bytes = state_->loaded_bytes,
                      .total_bytes = state_->total_bytes,
                      .queue = state_->queue.status(),
                      .activity = state_->board.read()};
  status.activity.totals.cancelled += status.queue.cancelled;
  if (ready) {
    status.model = state_->model.get();
    status.load_seconds = state_->load_seconds;
  }
  return status;
}

void Engine::submit(Request request, EventSink sink, std::stop_token cancelled) {
  fit_to_context(request, model().context);
  if (request.sampling.top_k >= model().vocabulary) request.sampling.top_k = 0;
  state_->queue.push({std::move(request), std::move(sink), std::move(cancelled)});
}

void Engine::stop() { state_->decode_thread.request_stop(); }

}  // namespace strata
