#include "engine/generate/scheduler.h"

#include <utility>

#include "engine/base/error.h"
#include "engine/base/log.h"

namespace strata {
namespace {

// Backend::status builds strings and lists, which is too much for every step.
constexpr std::chrono::milliseconds kBackendStatusPeriod{250};

RequestError stopping() { return {RequestError::Kind::unavailable, "the daemon is stopping"}; }

RequestError internal(const std::exception& cause) { return {RequestError::Kind::internal, cause.what()}; }

}  // namespace

Scheduler::Scheduler(Backend& backend, const Lexicon& lexicon, PromptCache& prompts, JobQueue& queue,
                     ActivityBoard& board, Review review)
    : backend_(backend),
      lexicon_(lexicon),
      prompts_(prompts),
      queue_(queue),
      board_(board),
      review_(std::move(review)) {
  publish_backend();
}

void Scheduler::run(const std::stop_token& stop) {
  try {
    while (queue_.wait(stop)) serve_waiting(stop);
  } catch (const std::exception& fault) {
    queue_.close(internal(fault));
    throw;
  }
  queue_.close(stopping());
}

bool Scheduler::serve_waiting(const std::stop_token& stop, const std::function<void()>& make_way) {
  for (bool served = false;; served = true) {
    run_errands(Errand::Moment::between_requests);
    const std::optional<Job> job = stop.stop_requested() ? std::nullopt : queue_.take_job();
    if (!job) return served;
    if (make_way) make_way();
    serve(*job, stop);
    publish_backend();
  }
}

void Scheduler::run_errands(Errand::Moment moment) {
  while (const std::optional<Errand> errand = queue_.take_errand(moment)) {
    try {
      errand->run();
    } catch (const DeviceFault& fault) {
      errand->fail(internal(fault));
      throw;
    } catch (const std::exception& error) {
      errand->fail(internal(error));
    }
  }
}

void Scheduler::serve(const Job& job, const std::stop_token& stop) {
  Generation generation(job.request, lexicon_, prompts_, job.sink);
  try {
    while (!generation.finish_reason() && !job.cancelled.stop_requested() && !stop.stop_requested()) {
      publish_progress(generation);
      run_errands(Errand::Moment::between_steps);
      run_step(generation, backend_);
    }
    publish_backend();
  } catch (const DeviceFault& fault) {
    fail(job, generation, internal(fault));
    throw;
  } catch (const std::exception& error) {
    log::warning("a request failed: {}", error.what());
    return fail(job, generation, internal(error));
  }

  if (generation.finish_reason()) {
    retire(generation, &Totals::completed);
    job.sink(generation.finished());
  } else if (job.cancelled.stop_requested()) {
    retire(generation, &Totals::cancelled);
  } else {
    return fail(job, generation, stopping());
  }
  generation.keep_progress();
}

void Scheduler::fail(const Job& job, const Generation& generation, const RequestError& error) {
  retire(generation, &Totals::failed);
  job.sink(error);
}

void Scheduler::retire(const Generation& generation, uint64_t Totals::*outcome) {
  const Timings timings = generation.timings();
  board_.update([&](Activity& activity) {
    activity.running.reset();
    Totals& totals = activity.totals;
    ++(totals.*outcome);
    totals.prompt_tokens += timings.prompt_tokens;
    totals.cached_tokens += timings.cached_tokens;
    totals.generated_tokens += timings.generated_tokens;
    totals.prompt_ms += timings.prompt_ms;
    totals.generated_ms += timings.generated_ms;
  });
}

void Scheduler::publish_progress(const Generation& generation) {
  board_.update([&](Activity& activity) { activity.running = generation.progress(); });
  if (Clock::now() - backend_published_ >= kBackendStatusPeriod) publish_backend();
}

void Scheduler::publish_backend() {
  BackendStatus status = backend_.status();
  if (review_) review_(status);
  const PromptCacheStatus prompts = prompts_.status();
  board_.update([&](Activity& activity) {
    activity.backend = std::move(status);
    activity.prompt_cache = prompts;
  });
  backend_published_ = Clock::now();
}

}  // namespace strata
