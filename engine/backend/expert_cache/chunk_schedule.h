// Sorts a prefill chunk's choices by expert, so that one product serves all the rows that want an expert.
#pragma once

#include <span>
#include <vector>

namespace strata::backend {

// Consecutive entries of a list.
struct Range {
  int first = 0;
  int end = 0;

  [[nodiscard]] int size() const { return end - first; }
  bool operator==(const Range&) const = default;
};

// Cuts a range into parts of about equal size, and of at most `most`.
std::vector<Range> divide_evenly(Range whole, int most);

// Which chunks go through the layers in one pass, so that the absent experts are streamed once for both. Only
// those are joined whose rows then take the same kernels and tiles, and so keep their bits.
struct Chunking {
  int chunk_tokens = 0;
  int pass_tokens = 0;  // up to two chunks
  int long_tokens = 0;  // A shorter chunk has other arithmetic.

  // The length of the first pass over so many rows.
  [[nodiscard]] int first_pass(int rows) const;
};

// One layer's choices: `used` experts for each row, whose results take the first of its `places`.
struct Choices {
  std::span<const int> chosen;
  int used;
  int places;
  std::vector<int> uses;  // by expert

  Choices(std::span<const int> all, int used_by_row, int places_in_row, int experts);

  // Lists each choice's row in `inputs`, and the place of its result in `outputs`, expert after expert.
  // `order` has every chosen expert once. Returns where each of its entries starts, and then the end.
  std::vector<int> sort(std::span<const int> order, int* inputs, int* outputs) const;
};

}  // namespace strata::backend
