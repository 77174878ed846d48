#include "engine/backend/expert_cache/chunk_schedule.h"

#include <algorithm>

#include "kernels/portable.h"

namespace strata::backend {

std::vector<Range> divide_evenly(Range whole, int most) {
  const int count = ceil_div(whole.size(), most);
  std::vector<Range> parts(count);
  for (int i = 0; i < count; ++i)
    parts[i] = {whole.first + whole.size() * i / count, whole.first + whole.size() * (i + 1) / count};
  return parts;
}

int Chunking::first_pass(int rows) const {
  constexpr int kTileRows = 256;  // Every kernel's tiles of rows divide it.
  const int pair = std::min(rows, 2 * chunk_tokens);
  const bool joins =
      pair <= pass_tokens && pair - chunk_tokens >= long_tokens && chunk_tokens % kTileRows == 0;
  return joins ? pair : std::min(rows, chunk_tokens);
}

Choices::Choices(std::span<const int> all, int used_by_row, int places_in_row, int experts)
    : chosen(all), used(used_by_row), places(places_in_row), uses(experts) {
  for (const int expert : chosen) ++uses[expert];
}

std::vector<int> Choices::sort(std::span<const int> order, int* inputs, int* outputs) const {
  std::vector<int> starts{0};
  std::vector<int> next(uses.size());
  for (const int expert : order) {
    next[expert] = starts.back();
    starts.push_back(starts.back() + uses[expert]);
  }
  const int rows = static_cast<int>(chosen.size()) / used;
  auto choice = chosen.begin();
  for (int row = 0; row < rows; ++row) {
    for (int place = 0; place < used; ++place) {
      const int at = next[*choice++]++;
      inputs[at] = row;
      outputs[at] = row * places + place;
    }
  }
  return starts;
}

}  // namespace strata::backend
