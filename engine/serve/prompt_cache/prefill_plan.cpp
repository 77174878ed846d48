#include "engine/serve/prompt_cache/prefill_plan.h"

#include <algorithm>
#include <cmath>

#include "kernels/limits.h"
#include "kernels/portable.h"

namespace strata::serve {
namespace {

// A cost model of prefill. Its unit is the time that one token takes in a full decode window (2.5 ms for
// Flash-Next on an H100).
//
// A chunk's time goes to the distinct experts that are not resident, whose number grows about as the root of
// its rows. Some more is the same for any chunk.
class Costs {
 public:
  explicit Costs(int chunk_tokens) : chunk_tokens_(chunk_tokens) {}

  static constexpr double kStateCopy = 4;

  static double of_chunk(int tokens) { return 8 + 3.2 * std::sqrt(tokens); }

  // A stretch this long is worth a saved state of its own.
  [[nodiscard]] int long_stretch() const { return std::max(chunk_tokens_ / 8, 4 * kMaxWindow); }

  // Appends whole chunks, and then one more or some windows, whichever is cheaper.
  void cover(int from, int to, std::vector<PrefillStep>& steps) const {
    while (from < to) {
      const bool is_chunk = round_up(to - from, kMaxWindow) > of_chunk(to - from) + 1;
      from += std::min(to - from, is_chunk ? chunk_tokens_ : kMaxWindow);
      steps.push_back({.to = from, .is_chunk = is_chunk});
    }
  }

  [[nodiscard]] double of(int tokens) const {
    std::vector<PrefillStep> steps;
    cover(0, tokens, steps);
    double cost = 0;
    int from = 0;
    for (const PrefillStep& step : steps) {
      cost += step.is_chunk ? of_chunk(step.to - from) : kMaxWindow;
      from = step.to;
    }
    return cost;
  }

  // Whether to split the prefill after `head` tokens: if that adds only a window, or if the first two prompts
  // that resume there save more than it adds.
  [[nodiscard]] bool split_pays(int head, int tail) const {
    const double whole = of(head + tail);
    const double extra = of(head) + of(tail) - whole;
    return extra <= kMaxWindow || extra + kStateCopy < 2 * (whole - of(tail));
  }

 private:
  int chunk_tokens_;
};

// Only the last chunk before a saved state or a window can be short.
std::vector<PrefillStep> join_chunks(std::span<const PrefillStep> steps, int most) {
  std::vector<PrefillStep> joined;
  int chunks = 0;  // in the last joined step, while it can take more
  for (const PrefillStep& step : steps) {
    if (chunks > 0 && step.is_chunk) joined.pop_back();
    joined.push_back(step);
    chunks = step.is_chunk && !step.save_state ? (chunks + 1) % most : 0;
  }
  return joined;
}

}  // namespace

std::vector<PrefillStep> plan_prefill(const PrefillInputs& inputs) {
  const Costs costs(inputs.chunk_tokens);
  const int end = inputs.prompt_tokens;
  std::vector<PrefillStep> steps;
  int from = inputs.reused_tokens;
  const auto read_and_keep = [&](int to) {
    costs.cover(from, to, steps);
    steps.back().save_state = true;
    from = to;
  };

  if (inputs.keeps_states && inputs.save_points.empty()) {
    // The next prompt may extend this one. If it repeats it instead, or its last tokens merge with the new
    // text, it needs a state from a little earlier.
    if (end - kMaxWindow - from >= costs.long_stretch()) read_and_keep(end - kMaxWindow);
    read_and_keep(end);
  } else if (inputs.keeps_states) {
    for (const int point : inputs.save_points) {
      // Every later turn starts from the last point, so it is judged as if no earlier point were saved.
      const int head = point == inputs.save_points.back() ? point : point - from;
      if (point > from && point < end && costs.split_pays(head, end - point)) read_and_keep(point);
    }
  }
  costs.cover(from, end, steps);
  return join_chunks(steps, inputs.chunks_at_once);
}

}  // namespace strata::serve
