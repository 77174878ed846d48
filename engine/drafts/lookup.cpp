#include "engine/drafts/lookup.h"

#include <algorithm>
#include <bit>

namespace strata {
namespace {

constexpr unsigned kLongestRun = 8;
constexpr size_t kSlotsForToken = 4;  // at least; it fills up to three
constexpr size_t kLeastSlots = 1 << 14;

int match_length(std::span<const Token> text, int next) {
  const std::span<const Token> earlier = text.first(next).last(std::min(next, Lookup::kLongestMatch));
  return static_cast<int>(std::mismatch(earlier.rbegin(), earlier.rend(), text.rbegin()).first -
                          earlier.rbegin());
}

}  // namespace

// Of the runs that the text ends with, shortest first.
void Lookup::each_slot(std::span<const Token> text, const auto& visit) {
  uint64_t hash = 0;
  for (unsigned length = 1; length <= std::min<size_t>(kLongestRun, text.size()); ++length) {
    hash = (hash + text[text.size() - length] + 1) * 0x9E3779B97F4A7C15;
    if (length >= kShortestMatch && std::has_single_bit(length))
      visit(places_[(hash >> 32) & (places_.size() - 1)]);
  }
}

void Lookup::index(std::span<const Token> text) {
  if (text.size() * kSlotsForToken > places_.size()) {
    places_.assign(std::max(kLeastSlots, std::bit_ceil(text.size() * kSlotsForToken)), 0);
    indexed_ = 0;
  }
  for (; indexed_ < std::ssize(text); ++indexed_)
    each_slot(text.first(indexed_), [&](int& place) { place = indexed_; });
}

// The passage that is being copied wins a tie, since a later one with the same words may go on differently.
Lookup::Match Lookup::find(std::span<const Token> text) {
  index(text);
  const int end = static_cast<int>(text.size());
  Match best;
  const auto consider = [&](int next) {
    const int length = match_length(text, next);
    if (length >= kShortestMatch && length > best.length) best = {next, length};
  };
  if (distance_ > 0) consider(end - distance_);
  if (best.length < kLongestMatch) each_slot(text, consider);
  if (best.length > 0) distance_ = end - best.next;
  return best;
}

}  // namespace strata
