// Times the model on a text that can be replayed.
//
// A text is an opening and what the model samples after it with a fixed seed. Sampling keeps a trained model
// out of loops, and gives the same tokens under every placement.
#pragma once

#include <cstdint>
#include <optional>
#include <random>
#include <span>
#include <vector>

#include "engine/calibrate/calibration.h"

namespace strata {

struct Passage {
  std::vector<Token> prompt;
  uint64_t seed = 0;
  int settling_steps = 0;
  int timed_steps = 0;  // With none, the prompt's prefill is timed.

  [[nodiscard]] int timed_tokens() const {
    return timed_steps > 0 ? timed_steps : static_cast<int>(prompt.size());
  }
};

struct Trial {
  double seconds = 0;
  std::vector<Token> tokens;
  float last_logprob = 0;  // It depends on every bit that came before.
};

class Trials {
 public:
  Trials(Backend& backend, const CalibrationHost& host, double budget_seconds);

  // Each gives a new text, cut to what the context allows.
  Passage for_steps(int settling_steps, int timed_steps);
  Passage for_prefill(int tokens);

  // Empty if other work came between its steps, or if the time ran out.
  std::optional<Trial> run(const Passage& passage, const Placement& placement);

  [[nodiscard]] double seconds_used() const { return host_.seconds() - start_; }
  [[nodiscard]] double seconds_left() const { return budget_seconds_ - seconds_used(); }

 private:
  void append_opening(std::vector<Token>& text);
  bool may_step();

  Backend& backend_;
  const CalibrationHost& host_;
  double budget_seconds_;
  double start_;  // moved on by the time that other work takes
  size_t openings_ = 0;
  std::mt19937_64 random_;
};

}  // namespace strata
