#include "engine/engine.h"

#include <atomic>
#include <thread>
#include <utility>

#include "engine/backend/open.h"
#include "engine/base/log.h"
#include "engine/base/strings.h"
#include "engine/generate/scheduler.h"
#include "engine/live/records.h"
#include "engine/live/steward.h"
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
  model.chat_sampling = chat_sampling(files, model.architecture, model.chat_format.traits());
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
  void require_ready() const {
    if (!ready) throw RequestError(RequestError::Kind::unavailable, "the model is still loading");
  }
  void commit(std::function<void()> store, Outcome<> outcome);
  void calibrate(const CalibrationOrder& order);

  // What the decode thread has while it serves. Only errands may use it.
  struct Workplace {
    Backend& backend;
    Scheduler& scheduler;
    Steward& steward;
    const std::stop_token& stop;
  };

  LiveSettings settings;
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
  const Workplace* workplace = nullptr;
  Scribe scribe{cpus.housekeeping};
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
  const gguf::Files files(settings.at_start().model);
  model = std::make_unique<ServedModel>(describe(files));
  const std::filesystem::path& state_dir = settings.at_start().state_dir;
  const std::string key = model_key(model->name, files);

  // Memory is planned for the chunk that was given at start-up, so that a stored one can never prevent a
  // start.
  BackendOptions options = settings.current().backend;
  options.prefill_chunk = settings.at_start().backend.prefill_chunk;
  options.use_profile = read_profile(profile_file(state_dir, key));
  const auto backend = open_backend(files, options, cpus, [&](uint64_t more_bytes, uint64_t all_bytes) {
    if (stop.stop_requested()) throw Error("loading was stopped");
    total_bytes = all_bytes;
    loaded_bytes += more_bytes;
  });
  model->context = backend->context();
  const std::string hardware = describe_hardware(backend->status());
  settings.read_calibration(calibration_file(state_dir, key, hardware),
                            fmt::format("{} on {}", model->name, hardware));

  const Lexicon lexicon(model->tokenizer, model->vocabulary);
  PromptCache prompts(*backend);
  Steward steward(*backend, prompts, settings, scribe, profile_file(state_dir, key));
  steward.apply_prefill();
  steward.apply_placement();
  Scheduler scheduler(*backend, lexicon, prompts, queue, board,
                      [&](BackendStatus& status) { steward.review(status); });
  scheduler.set_drafts(settings.current().drafts);
  const Workplace place{*backend, scheduler, steward, stop};
  workplace = &place;

  place_this_thread(Role::decode, {cpus.decode});
  load_seconds = seconds_since(started);
  ready = true;
  observer.ready();
  scheduler.run(stop);
  steward.save_profile();
}

// A change is stored first, so that one that cannot be stored is never in force.
void Engine::State::commit(std::function<void()> store, Outcome<> outcome) {
  scribe.post([this, store = std::move(store), outcome = std::move(outcome)] {
    try {
      store();
    } catch (const std::exception& error) {
      log::warning("{}", error.what());
      return outcome.failed(
          {RequestError::Kind::internal, fmt::format("nothing was changed: {}", error.what())});
    }
    queue.post({.moment = Errand::Moment::between_requests,
                .run =
                    [this] {
                      workplace->steward.apply_prefill();
                      workplace->scheduler.publish_backend();
                    },
                .fail =
                    [](const RequestError& error) {
                      log::warning("the prefill settings are not in force: {}", error.what());
                    }});
    queue.post({.run =
                    [this, outcome] {
                      workplace->steward.apply_placement();
                      workplace->scheduler.set_drafts(settings.current().drafts);
                      workplace->scheduler.publish_backend();
                      outcome.done();
                    },
                .fail =
                    [outcome](const RequestError& error) {
                      outcome.failed({error.kind(), fmt::format("the change is stored, but not in force: {}",
                                                                error.what())});
                    }});
  });
}

void Engine::State::calibrate(const CalibrationOrder& order) {
  const auto show = [this](std::optional<double> fraction) {
    board.update([&](Activity& activity) { activity.calibrated_fraction = fraction; });
  };
  const CalibrationHost host{
      .vocabulary = model->tokenizer.size(),
      .tokenize =
          [this](std::string_view text) { return model->tokenizer.encode(text, ControlTokens::as_text); },
      .report =
          [&](const CalibrationProgress& progress) {
            show(progress.fraction);
            order.progress(progress);
          }};
  if (board.read().calibrated_fraction) throw Error("a calibration is running already");
  show(0.0);
  CalibrationResult result;
  try {
    result = workplace->steward.calibrate(workplace->scheduler, host, order.budget_seconds, order.cancelled,
                                          workplace->stop);
  } catch (...) {
    show(std::nullopt);
    throw;
  }
  show(std::nullopt);
  order.measured(result);
  commit([this, values = result.values] { settings.store_calibration(values); },
         {[this, done = order.stored.done] { done(settings.calibration_file()); }, order.stored.failed});
}

Engine::Engine(const Settings& settings, CpuPlan cpus, EngineObserver observer)
    : state_(new State{LiveSettings(settings), std::move(cpus), std::move(observer)}) {
  state_->decode_thread =
      std::jthread([state = state_.get()](const std::stop_token& stop) { state->run(stop); });
}

Engine::~Engine() = default;

const ServedModel& Engine::model() const {
  state_->require_ready();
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

Settings Engine::settings() const { return state_->settings.current(); }

void Engine::change_settings(SettingsChange change, Outcome<> outcome) {
  check_change(change);
  state_->require_ready();
  state_->commit([state = state_.get(), change = std::move(change)] { state->settings.change(change); },
                 std::move(outcome));
}

void Engine::read_residency(Outcome<std::vector<LayerResidency>> outcome) {
  state_->require_ready();
  state_->queue.post({.run =
                          [state = state_.get(), done = std::move(outcome.done)] {
                            state->workplace->scheduler.publish_backend();
                            done(state->workplace->backend.residency());
                          },
                      .fail = std::move(outcome.failed)});
}

void Engine::calibrate(CalibrationOrder order) {
  state_->require_ready();
  auto failed = order.stored.failed;
  state_->queue.post({.moment = Errand::Moment::between_requests,
                      .run = [state = state_.get(), order = std::move(order)] { state->calibrate(order); },
                      .fail = std::move(failed)});
}

void Engine::forget_calibration(Outcome<> outcome) {
  state_->require_ready();
  state_->commit([state = state_.get()] { state->settings.store_calibration({}); }, std::move(outcome));
}

void Engine::stop() { state_->decode_thread.request_stop(); }

}  // namespace strata
