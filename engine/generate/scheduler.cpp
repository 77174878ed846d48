#include "engine/generate/scheduler.h"

#include <algorithm>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/log.h"

namespace strata {
namespace {

// Backend::status builds strings and lists, which is too much for every step.
constexpr std::chrono::milliseconds kBackendStatusPeriod{250};

RequestError internal(const std::exception& cause) { return {RequestError::Kind::internal, cause.what()}; }

void run_errand(const Errand& errand) {
  try {
    errand.run();
  } catch (const DeviceFault& fault) {
    errand.fail(internal(fault));
    throw;
  } catch (const std::exception& error) {
    errand.fail(internal(error));
  }
}

}  // namespace

Scheduler::Scheduler(Backend& backend, const Lexicon& lexicon, PromptCache& prompts, JobQueue& queue,
                     ActivityBoard& board, Review review, const Seconds& seconds)
    : backend_(backend),
      prompts_(prompts),
      queue_(queue),
      board_(board),
      review_(std::move(review)),
      batch_(backend, lexicon, prompts, seconds) {
  publish_backend();
}

double Scheduler::steady_seconds() {
  return std::chrono::duration<double>(Clock::now().time_since_epoch()).count();
}

bool Scheduler::serve_waiting(const std::stop_token& stop, const std::function<void()>& make_way) {
  bool served = false;
  try {
    while (true) {
      run_errands();
      if (stop.stop_requested()) break;
      served |= admit(make_way);
      if (batch_.empty()) return served;
      publish_progress();
      batch_.step();
      end_requests();
    }
  } catch (const std::exception& fault) {
    fail_all(internal(fault));
    throw;
  }
  fail_all(stopping_error());
  return served;
}

void Scheduler::run_errands() {
  while (true) {
    std::optional<Errand> errand;
    if (batch_.empty() && !held_.empty()) {
      errand = std::move(held_.front());
      held_.pop_front();
    } else {
      errand = queue_.take_errand(Errand::Moment::between_requests);
    }
    if (!errand) return;
    if (errand->moment == Errand::Moment::between_requests && !batch_.empty()) {
      held_.push_back(std::move(*errand));
    } else {
      run_errand(*errand);
    }
  }
}

bool Scheduler::admit(const std::function<void()>& make_way) {
  bool admitted = false;
  while (held_.empty() && batch_.has_room()) {
    std::optional<Job> job = queue_.take_job();
    if (!job) break;
    batch_.add(std::move(*job));
    if (make_way) make_way();
    admitted = true;
  }
  return admitted;
}

// The last events go first, since keeping a request's progress takes a copy of its state.
void Scheduler::end_requests() {
  if (std::ranges::none_of(batch_.requests(), &Running::is_over)) return;
  publish_backend();
  std::vector<std::unique_ptr<Running>> ended;
  for (size_t i = 0; i < batch_.requests().size();) {
    if (batch_.requests()[i]->is_over()) {
      end(*ended.emplace_back(batch_.remove(i)));
    } else {
      ++i;
    }
  }
  for (std::unique_ptr<Running>& request : ended) {
    if (!request->failure) request->generation.keep_progress();
    request.reset();
  }
  publish_backend();
}

void Scheduler::end(const Running& request) {
  if (request.failure) {
    log::warning("a request failed: {}", *request.failure);
    retire(request, &Totals::failed);
    request.job.sink(RequestError(RequestError::Kind::internal, *request.failure));
  } else if (request.generation.finish_reason()) {
    retire(request, &Totals::completed);
    request.job.sink(request.generation.finished());
  } else {
    retire(request, &Totals::cancelled);
  }
}

void Scheduler::fail_all(const RequestError& error) {
  while (!batch_.empty()) {
    const std::unique_ptr<Running> request = batch_.remove(0);
    retire(*request, &Totals::failed);
    request->job.sink(error);
  }
  for (const Errand& errand : std::exchange(held_, {})) errand.fail(error);
}

// Once it has left the batch.
void Scheduler::retire(const Running& request, uint64_t Totals::*outcome) {
  const Timings timings = request.generation.timings();
  board_.update([&](Activity& activity) {
    show_batch(activity);
    Totals& totals = activity.totals;
    ++(totals.*outcome);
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
  for (const std::unique_ptr<Running>& request : batch_.requests())
    activity.batch.push_back(request->generation.progress());
}

void Scheduler::publish_progress() {
  board_.update([&](Activity& activity) { show_batch(activity); });
  if (Clock::now() - backend_published_ >= kBackendStatusPeriod) publish_backend();
}

void Scheduler::publish_backend() {
  BackendStatus status = backend_.status();
  if (review_) review_(status);
  const PromptCacheStatus prompts = prompts_.status();
  board_.update([&](Activity& activity) {
    activity.backend = std::move(status);
    activity.prompt_cache = prompts;
    activity.draft_layer = backend_.can_guess();
  });
  backend_published_ = Clock::now();
}

}  // namespace strata
