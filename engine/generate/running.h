// A request that has left the queue. Owned by the decode thread.
#pragma once

#include <optional>
#include <string>
#include <utility>

#include "engine/base/error.h"
#include "engine/drafts/drafter.h"
#include "engine/generate/generation.h"
#include "engine/generate/queue.h"

namespace strata {

// Runs `work`, and returns what went wrong. A DeviceFault concerns every request, and so is thrown on.
std::optional<std::string> failure_of(const auto& work) {
  try {
    work();
    return std::nullopt;
  } catch (const DeviceFault&) {
    throw;
  } catch (const std::exception& error) {
    return error.what();
  }
}

struct Running {
  Running(Job taken, const Lexicon& lexicon, PromptCache& prompts, const Acceptance& prior)
      : job(std::move(taken)), generation(job.request, lexicon, prompts, job.sink), drafter(prior) {}

  // Does nothing after a failure. Returns whether there is still none.
  bool attempt(const auto& work) {
    if (!failure) failure = failure_of(work);
    return !failure;
  }

  [[nodiscard]] bool is_over() const {
    return failure || generation.finish_reason() || job.cancelled.stop_requested();
  }

  const Job job;
  Generation generation;
  Drafter drafter;
  std::optional<std::string> failure;
};

}  // namespace strata
