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

Scheduler::Scheduler(Backend& backend, const Tokenizer& tokenizer, JobQueue& queue, ActivityBoard& board)
    : backend_(backend), tokenizer_(tokenizer), queue_(queue), board_(board) {
  publish_backend();
}

void Scheduler::run(const std::stop_token& stop) {
  try {
    while (const std::optional<Job> job = queue_.pop(stop)) serve(*job, stop);
  } catch (const std::exception& fault) {
    queue_.close(internal(fault));
    throw;
  }
  queue_.close(stopping());
}

void Scheduler::serve(const Job& job, const std::stop_token& stop) {
  Generation generation(job.request, tokenizer_, job.sink);
  try {
    while (!generation.finish_reason() && !job.cancelled.stop_requested() && !stop.stop_requested()) {
      publish_progress(generation);
      run_step(generation);
    }
    publish_backend();
  } catch (const DeviceFault& fault) {
    fail(job, generation, internal(fault));
    throw;
  } catch (const std::exception& error) {
    log::warning("a request failed: {}", error.what());
    fail(job, generation, internal(error));
    publish_backend();
    return;
  }

  if (const std::optional<FinishReason> reason = generation.finish_reason()) {
    retire(generation, &Totals::completed);
    job.sink(Finished{.reason = *reason, .timings = generation.timings()});
  } else if (job.cancelled.stop_requested()) {
    retire(generation, &Totals::cancelled);
  } else {
    fail(job, generation, stopping());
  }
}

void Scheduler::run_step(Generation& generation) {
  const Step step = generation.next_step(backend_.chunk_tokens());
  if (step.prefill) {
    backend_.prefill(step.rows);
  } else {
    backend_.decode(step.rows);
  }
  generation.advance();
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
  board_.update([&](Activity& activity) { activity.backend = std::move(status); });
  backend_published_ = Clock::now();
}

}  // namespace strata
