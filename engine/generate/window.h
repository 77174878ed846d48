// One decode step for all the requests that are past their prompts: drafts for them, runs their rows in one
// window, and hands each its results.
//
// Owned by the decode thread.
#pragma once

#include <functional>
#include <span>
#include <vector>

#include "engine/backend/backend.h"
#include "engine/drafts/policy.h"
#include "engine/generate/running.h"

namespace strata {

// Reads a steady clock.
using Seconds = std::function<double()>;

class Window {
 public:
  Window(Backend& backend, Seconds seconds) : backend_(backend), seconds_(std::move(seconds)) {}

  // Throws only a DeviceFault. Any other failure is noted in the requests that it concerns.
  void step(std::span<Running* const> requests);

  void set_drafts(DraftLimits limits) { limits_ = limits; }
  void expect_change() { policy_.expect_change(); }

 private:
  DraftPolicy::Offers draft();
  double guess(std::span<const int> chosen);
  void verify(const DraftPolicy::Offers& offers);
  void run_rows(void (Backend::*run)(std::span<const Row>));

  Backend& backend_;
  const Seconds seconds_;
  DraftLimits limits_;
  DraftPolicy policy_;

  std::vector<Running*> requests_;  // of this step
  std::vector<Row> rows_;
};

}  // namespace strata
