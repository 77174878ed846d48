// Decides how often to run the draft layer before a step, and which drafts get a row in its window.
//
// It takes the plan with the most expected tokens for the time, by measured acceptance and cost. Estimates
// can be wrong, so it also keeps an account of what drafts have really saved and cost, and stops drafting
// while that is overdrawn. The account earns 0.75% of the time, and another 0.5% goes to finding out whether
// guesses have become better: drafting can lose no more than that.
//
// It has no clock: the caller says what each thing took. Owned by the decode thread.
#pragma once

#include <array>
#include <functional>
#include <span>

#include "engine/drafts/costs.h"
#include "engine/drafts/drafter.h"

namespace strata {

class DraftPolicy {
 public:
  using Offers = std::array<Offer, kMaxWindow>;  // by request
  // Runs the draft layer once for these requests, and returns the seconds. Each one's drafter gets a guess,
  // or is told to stop guessing.
  using Guess = std::function<double(std::span<const int> requests)>;

  // The drafts to verify for each of a window's requests. `guess` is empty without a draft layer.
  Offers plan(std::span<Drafter* const> drafters, const Guess& guess);
  // After the window: how many drafts it had, how many of them were kept, and what it took without the
  // guesses.
  void record(int requests, int drafts, int kept, double seconds);

  // A request has begun, whose steps may take another time.
  void expect_change();

 private:
  struct Plan {
    Offers offers;
    double speed = 0;  // tokens in the time of a plain step
  };

  [[nodiscard]] Plan share_rows(std::span<Drafter* const> drafters, int guesses_made, int more_guesses) const;
  [[nodiscard]] Plan best_with_more_guesses(std::span<Drafter* const> drafters, int guesses_made) const;

  std::array<StepCosts, kMaxWindow> costs_;  // by the number of requests, less one
  // Both count plain steps.
  double account_ = 3;
  double probe_account_ = 0;
};

}  // namespace strata
