#include "engine/prompts/reading_plan.h"

#include <algorithm>

#include "kernels/mailbox.h"

namespace strata {
namespace {

// What reading costs, in the time that one token takes in a full decode window (3 ms on a GPU).
//
// A chunk has a fixed cost, since the absent experts cross the link however short it is: 0.3 s and more on
// a GPU, or 96 such tokens. A back end with a smaller fixed cost has no need of large chunks, so the size of
// a chunk tells the scale. An eighth of a chunk costs about as much again.
class Costs {
 public:
  explicit Costs(int chunk_tokens)
      : chunk_tokens_(chunk_tokens), fixed_(std::clamp(chunk_tokens / 8, 32, 96)) {}

  static constexpr double kStateCopy = 4;

  // A stretch this long costs twice as much as the shortest chunk.
  [[nodiscard]] int long_stretch() const { return std::max(chunk_tokens_ / 8, fixed_); }

  // Appends whole chunks, and then one more or some windows, whichever is cheaper.
  void cover(int from, int to, std::vector<PromptStep>& steps) const {
    while (from < to) {
      const bool prefill = to - from > fixed_;
      from += std::min(to - from, prefill ? chunk_tokens_ : kMaxWindow);
      steps.push_back({.to = from, .prefill = prefill});
    }
  }

  [[nodiscard]] double of(int tokens) const {
    std::vector<PromptStep> steps;
    cover(0, tokens, steps);
    double cost = 0;
    int from = 0;
    for (const PromptStep& step : steps) {
      cost += step.prefill ? fixed_ * (1 + static_cast<double>(step.to - from) / long_stretch()) : kMaxWindow;
      from = step.to;
    }
    return cost;
  }

  // Whether stopping after `head` tokens costs only a window, or is repaid by the first prompt that resumes
  // there.
  [[nodiscard]] bool split_pays(int head, int tail) const {
    const double whole = of(head + tail);
    const double extra = of(head) + of(tail) - whole;
    return extra <= kMaxWindow || extra + kStateCopy < whole - of(tail);
  }

 private:
  int chunk_tokens_;
  int fixed_;
};

}  // namespace

std::vector<PromptStep> plan_reading(const Reading& reading) {
  const Costs costs(reading.chunk_tokens);
  const int end = reading.prompt_tokens;
  std::vector<PromptStep> steps;
  int from = reading.reused_tokens;
  const auto read_and_keep = [&](int to) {
    costs.cover(from, to, steps);
    steps.back().keep = true;
    from = to;
  };

  if (reading.keeps_states && reading.save_points.empty()) {
    // The next prompt may extend this one. If it repeats it instead, or its last tokens merge with the new
    // text, it needs a state from a little earlier.
    if (end - kMaxWindow - from >= costs.long_stretch()) read_and_keep(end - kMaxWindow);
    read_and_keep(end);
  } else if (reading.keeps_states) {
    for (const int point : reading.save_points) {
      // Every later turn starts from the last point, so it is kept however near the one before it is.
      const int head = point == reading.save_points.back() ? point : point - from;
      if (point > from && point < end && costs.split_pays(head, end - point)) read_and_keep(point);
    }
  }
  costs.cover(from, end, steps);
  return steps;
}

}  // namespace strata
