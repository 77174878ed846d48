// How often drafts have been right lately, by where they came from. Each rate is of the drafts that had only
// right ones before them.
//
// A kind of draft that has hardly been seen is taken to be like its neighbour: a longer match like a shorter
// one, and a deeper guess like the one before it. With no evidence at all, every rate is 0.
#pragma once

#include <array>
#include <optional>

#include "engine/drafts/lookup.h"
#include "kernels/mailbox.h"

namespace strata {

inline constexpr int kMaxDrafts = kMaxWindow - 1;

class Acceptance {
 public:
  // The token after a match of this length. One level deeper, the match is one token longer.
  void count_lookup(int match_length, bool right);
  [[nodiscard]] double of_lookup(int match_length) const;

  // The draft layer's guess after `depth` others, by the probability that it gave it, if that is known yet.
  void count_guess(int depth, double probability, bool right);
  [[nodiscard]] double of_guess(int depth, std::optional<double> probability) const;

  // The same rates as a start for another text, whose own drafts soon outweigh them.
  [[nodiscard]] Acceptance as_prior() const;

 private:
  struct Rate {
    void count(bool was_right);
    void weaken();
    [[nodiscard]] double given(double prior) const { return (right + prior) / (tried + 1); }

    double right = 0;
    double tried = 0;
  };

  struct GuessRates {
    Rate all;
    Rate sure;
    Rate unsure;
  };

  std::array<Rate, 6> lookups_;  // by length: 2, 3, and from each power of two on
  std::array<GuessRates, kMaxDrafts> guesses_;
};

}  // namespace strata
