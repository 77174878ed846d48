#include "engine/serve/scheduler/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/log.h"

namespace strata::serve {
namespace {

// Backend::status builds strings and lists, which is too slow for every step.
constexpr std::chrono::milliseconds kBackendStatusPeriod{250};

// How far favoured work may get ahead, and how long a chunk runs before it pauses for others. With the layer
// that is under way, they then wait for less than 0.3 s.
constexpr double kLeadSeconds = 0.2;

// With nothing to run but a request that waits for its mask, the queue is looked at this often.
constexpr std::chrono::milliseconds kMaskPollPeriod{1};

RequestError internal(const std::exception& cause) { return {RequestError::Kind::internal, cause.what()}; }

// A prefill often ends with a window or two after its last chunk. Those should not wait for a chunk of
// another prompt.
bool is_nearly_prefilled(const ActiveRequest& request) {
  const RequestProgress& progress = request.progress();
  return progress.prompt_tokens_read > progress.cached_tokens &&
         request.prompt_tokens_left() <= 2 * kMaxWindow;
}

}  // namespace

bool Scheduler::TimeShare::favour(bool both_wait) {
  both_wait_ = both_wait;
  if (!both_wait) lead_ = 0;
  return lead_ < kLeadSeconds;
}

void Scheduler::TimeShare::charge(double seconds) {
  if (both_wait_) lead_ = lead_ < kLeadSeconds ? lead_ + seconds : std::max(0.0, lead_ - seconds);
}

Scheduler::Scheduler(backend::Backend& backend, const TokenInfo& token_info, PromptCache& prompts,
                     RequestQueue& queue, SharedActivity& activity, StatusHook on_status,
                     const SecondsClock& seconds)
    : backend_(backend),
      token_info_(token_info),
      prompts_(prompts),
      queue_(queue),
      activity_(activity),
      on_status_(std::move(on_status)),
      seconds_(seconds),
      decoder_(backend, seconds) {
  publish_backend();
}

bool Scheduler::serve_waiting(const std::stop_token& stop, const Admission& admission) {
  bool served = false;
  try {
    while (true) {
      run_tasks();
      if (stop.stop_requested()) break;
      apply_prefill();
      served |= admit(admission);
      if (batch_.empty()) return served;
      publish_progress();
      step(stop);
      end_requests();
      offload_idle();
    }
  } catch (const std::exception& fault) {
    fail_all(internal(fault));
    throw;
  }
  fail_all(stopping_error());
  return served;
}

void Scheduler::run_when_due(ControlTask task) {
  if (task.when == ControlTask::When::between_requests && !batch_.empty()) {
    deferred_.push_back(std::move(task));
  } else {
    task.attempt();
  }
}

void Scheduler::run_tasks() {
  while (batch_.empty() && !deferred_.empty()) {
    const ControlTask task = std::move(deferred_.front());
    deferred_.pop_front();
    task.attempt();
  }
  while (std::optional<ControlTask> task = queue_.take_task(ControlTask::When::between_requests))
    run_when_due(std::move(*task));
}

bool Scheduler::admit(const Admission& admission) {
  bool admitted = false;
  while (std::ssize(batch_) < backend_.sequences()) {
    if (admission.allowed && (!queue_.has_request() || !admission.allowed())) break;
    std::optional<QueuedRequest> queued = queue_.take_request();
    if (!queued) break;
    if (!fits(*queued)) continue;
    batch_.push_back(std::make_unique<ActiveRequest>(std::move(*queued), token_info_, prompts_, prior_));
    decoder_.expect_change();
    if (admission.done) admission.done();
    admitted = true;
  }
  return admitted;
}

// A request may have come before the load that settled its model's context.
bool Scheduler::fits(QueuedRequest& queued) {
  try {
    fit_to_context(queued.request, backend_.context());
    return true;
  } catch (const RequestError& error) {
    activity_.update([](Activity& activity) { ++activity.totals.failed; });
    queued.sink(error);
    return false;
  }
}

void Scheduler::set_prefill(PrefillSettings settings) {
  pending_prefill_ = settings;
  apply_prefill();
}

void Scheduler::apply_prefill() {
  const auto half_read = [](const std::unique_ptr<ActiveRequest>& request) {
    return request->started() && request->prompt_tokens_left() > 0;
  };
  if (!pending_prefill_ || std::ranges::any_of(batch_, half_read)) return;
  const PrefillSettings settings = *pending_prefill_;
  const std::optional<std::string> failure = failure_of([&] {
    if (!prompts_.make_room_for_chunk(settings.chunk_tokens)) return;
    backend_.set_prefill(settings.chunk_tokens, settings.fused);
    pending_prefill_.reset();
    publish_backend();
  });
  if (!failure) return;
  log::warning("the prefill settings are not in force: {}", *failure);
  pending_prefill_.reset();
  prompts_.make_room_for_chunk(backend_.chunk_tokens());
}

bool Scheduler::offload_idle() { return prompts_.offload_idle(Clock::now()); }

void Scheduler::use_idle_time() {
  if (!offload_idle() || prompts_.idle_deadline().value_or(Clock::time_point::max()) <= Clock::now()) return;
  if (const auto failure = failure_of([&] { backend_.use_idle_time(); }))
    log::warning("the expert cache is not refilled yet: {}", *failure);
  publish_backend();
}

// Throws only a DeviceFault. Any other failure is recorded in the requests that it concerns.
void Scheduler::step(const std::stop_token& stop) {
  prefilling_.clear();
  decoding_.clear();
  ActiveRequest* unready = nullptr;
  for (const std::unique_ptr<ActiveRequest>& request : batch_) {
    if (!request->started() && !try_start(*request)) continue;
    if (request->ready()) {
      (request->prompt_tokens_left() > 0 ? prefilling_ : decoding_).push_back(request.get());
    } else {
      unready = request.get();
    }
  }
  if (unready != nullptr && prefilling_.empty() && decoding_.empty()) {
    unready->ready(kMaskPollPeriod);
    return;
  }

  const bool prefill =
      prefill_or_decode_.favour(!prefilling_.empty() && !decoding_.empty()) && !prefilling_.empty();
  const double began = seconds_();
  if (prefill) {
    prefill_one(stop);
  } else {
    decoder_.step(decoding_);
  }
  prefill_or_decode_.charge(seconds_() - began);
}

// A request does not start while another is prefilling a prefix that it can then take from the prompt cache.
// A short request may pass one that waits for room, but not the oldest, which therefore cannot starve.
bool Scheduler::try_start(ActiveRequest& request) {
  const ActiveRequest& oldest = *batch_.front();
  // While a change of the prefill settings waits, only a prompt that will hardly delay it may start.
  const auto has_more_to_read = [&](const std::unique_ptr<ActiveRequest>& other) {
    return other->started() && other->prompt_tokens_left() > request.prompt_tokens_left();
  };
  if (pending_prefill_ && std::ranges::none_of(batch_, has_more_to_read)) return false;
  if (!prompts_.has_room_for(request.most_tokens())) return false;
  if (!oldest.started() && !prompts_.has_room_for(oldest.most_tokens())) return false;
  const auto prefills_for_it = [&](const std::unique_ptr<ActiveRequest>& other) {
    return other->started() && other->is_prefilling_for(request);
  };
  return std::ranges::none_of(batch_, prefills_for_it) &&
         request.attempt([&] { request.start(backend_.chunk_tokens(), backend_.chunks_at_once()); });
}

// The shortest prompt goes first, but shares the time with the oldest, which therefore cannot starve.
void Scheduler::prefill_one(const std::stop_token& stop) {
  ActiveRequest* shortest = std::ranges::min(prefilling_, {}, &ActiveRequest::prompt_tokens_left);
  ActiveRequest* oldest = prefilling_.front();
  const double began = seconds_();
  const auto run = [&](ActiveRequest* request) {
    const auto pause = [&] {
      activity_.update([](Activity& /*activity*/) {});  // Each layer moves the watchdog's heartbeat.
      return request->is_over() || stop.stop_requested() ||
             (seconds_() - began >= kLeadSeconds && others_wait());
    };
    request->attempt([&] { request->run_step(backend_, pause); });
  };
  if (is_nearly_prefilled(*shortest)) return run(shortest);

  run(shortest_or_oldest_.favour(shortest != oldest) ? shortest : oldest);
  shortest_or_oldest_.charge(seconds_() - began);
}

// A request that could not start waits for the one that is running, so a pause would not help it.
bool Scheduler::others_wait() const {
  return std::ranges::count_if(batch_, &ActiveRequest::started) > 1 ||
         std::ranges::any_of(batch_, &ActiveRequest::is_over) ||
         (std::ssize(batch_) < backend_.sequences() && queue_.has_request());
}

// All the final events are sent first, since keep_progress() may take long to copy a recurrent state.
void Scheduler::end_requests() {
  if (std::ranges::none_of(batch_, &ActiveRequest::is_over)) return;
  publish_backend();
  std::vector<std::unique_ptr<ActiveRequest>> ended;
  for (size_t i = 0; i < batch_.size();) {
    if (batch_[i]->is_over()) {
      end(*ended.emplace_back(remove(i)));
    } else {
      ++i;
    }
  }
  for (std::unique_ptr<ActiveRequest>& request : ended) {
    if (!request->failure()) request->keep_progress();
    request.reset();
  }
  publish_backend();
}

// The request's sequence is free once the request is destroyed, which must happen before the next step.
std::unique_ptr<ActiveRequest> Scheduler::remove(size_t index) {
  std::unique_ptr<ActiveRequest> request = std::move(batch_[index]);
  batch_.erase(batch_.begin() + static_cast<ptrdiff_t>(index));
  prior_ = request->drafter().acceptance().as_prior();
  return request;
}

void Scheduler::end(const ActiveRequest& request) {
  if (const std::optional<std::string>& failure = request.failure()) {
    log::warning("a request failed: {}", *failure);
    add_to_totals(request, &Totals::failed);
    request.send(RequestError(RequestError::Kind::internal, *failure));
  } else if (request.finish_reason()) {
    add_to_totals(request, &Totals::completed);
    request.send(request.finished());
  } else {
    add_to_totals(request, &Totals::cancelled);
  }
}

void Scheduler::fail_all(const RequestError& error) {
  while (!batch_.empty()) {
    const std::unique_ptr<ActiveRequest> request = remove(0);
    add_to_totals(*request, &Totals::failed);
    request->send(error);
  }
  for (const ControlTask& task : std::exchange(deferred_, {})) task.fail(error);
}

// The request has left the batch. One update shows both changes, so that no reader counts it twice.
void Scheduler::add_to_totals(const ActiveRequest& request, uint64_t Totals::*counter) {
  const Timings timings = request.timings();
  activity_.update([&](Activity& activity) {
    show_batch(activity);
    Totals& totals = activity.totals;
    ++(totals.*counter);
    totals.prompt_tokens += timings.prompt_tokens;
    totals.cached_tokens += timings.cached_tokens;
    totals.generated_tokens += timings.generated_tokens;
    totals.drafted_tokens += timings.drafted_tokens;
    totals.accepted_tokens += timings.accepted_tokens;
    totals.prompt_ms += timings.prompt_ms;
    totals.generated_ms += timings.generated_ms;
  });
}

void Scheduler::show_batch(Activity& activity) const {
  activity.batch.clear();
  for (const std::unique_ptr<ActiveRequest>& request : batch_) activity.batch.push_back(request->progress());
}

void Scheduler::publish_progress() {
  activity_.update([&](Activity& activity) { show_batch(activity); });
  if (Clock::now() - backend_published_ >= kBackendStatusPeriod) publish_backend();
}

void Scheduler::publish_backend() {
  backend::BackendStatus status = backend_.status();
  if (on_status_) on_status_(status);
  const PromptCacheStatus prompts = prompts_.status();
  activity_.update([&](Activity& activity) {
    activity.backend = std::move(status);
    activity.prompt_cache = prompts;
    activity.draft_layer = backend_.can_draft();
  });
  backend_published_ = Clock::now();
}

}  // namespace strata::serve
