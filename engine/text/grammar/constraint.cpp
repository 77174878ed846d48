#include "engine/text/grammar/constraint.h"

#include <algorithm>
#include <functional>
#include <string>
#include <unordered_map>

#include "engine/text/grammar/matcher.h"
#include "engine/text/grammar/unique_items.h"

namespace strata::grammar {
namespace {

constexpr size_t kNodesBetweenMeterings = 4096;

bool allows_nothing(const Mask& mask) { return std::ranges::all_of(mask, std::logical_not()); }

void add_common(const Mask& first, const Mask& second, Mask& mask) {
  for (size_t word = 0; word < mask.size(); ++word) mask[word] |= first[word] & second[word];
}

}  // namespace

struct Constraint::State {
  State(const Grammar& grammar, const TokenIndex& tokens, size_t cache_bytes, RamLease lease)
      : vocabulary(tokens),
        half_cache_bytes(cache_bytes / 2),
        ram(std::move(lease)),
        has_sets(grammar.network()->has_sets),
        matcher(grammar.network(), meter) {}

  // Whether it got to the end.
  bool within(size_t work, const std::stop_token& stop, const auto& task) {
    meter = Meter(work, stop);
    try {
      catch_up();
      task();
      return true;
    } catch (const Meter::Interrupted&) {
      return false;
    }
  }

  void catch_up() {
    if (current.state == Matcher::kRejected) current.state = matcher.start();
    for (; !unread.empty(); unread.erase(0, 1)) {
      Position moved = current;
      if (!advance(matcher, moved, unread.front()))
        throw Error("the model has begun a call in a form that cannot be held to its schema");
      current = std::move(moved);
      current.items.commit();
    }
  }

  void make_room() {
    if (!ram.resize(matcher.bytes() + masks.size() * mask_bytes()) ||
        matcher.bytes() > kept_bytes + half_cache_bytes) {
      current.state = matcher.keep_only(current.state);
      kept_bytes = matcher.bytes();
      masks.clear();
    }
    if (!has_room_for_mask()) masks.clear();
  }

  void find_mask(const Position& position, Mask& mask) {
    network_mask(position.state, mask);
    if (has_sets) unique_items.narrow(position, mask);
  }

  void network_mask(Matcher::State from, Mask& mask) {
    if (const auto known = masks.find(from); known != masks.end()) {
      mask = known->second;
      return;
    }
    const Matcher::Hints hints = matcher.hints(from);
    // Each character of a string with a maxLength makes a new state, but only long tokens can tell them
    // apart.
    if (hints.slack > 0) network_mask(matcher.without_lengths(from), mask);
    if (hints.slack > 0 && hints.slack >= vocabulary.longest_spelling()) return;

    uint32_t settled =
        std::min(hints.slack, TokenIndex::kLongestSorted);  // The length of the tokens in the mask.
    mask.resize(vocabulary.mask_words());
    std::ranges::transform(mask, vocabulary.up_to(settled), mask.begin(), std::bit_and());
    walk(from, vocabulary.other_trie(), settled, mask);
    if (hints.room >= vocabulary.longest_spelling()) {
      add_common(vocabulary.plain(), vocabulary.plain(), mask);
    } else {
      const uint32_t room = std::min(hints.room, TokenIndex::kLongestSorted);
      if (room > 0) add_common(vocabulary.plain(), vocabulary.up_to(room), mask);
      settled = std::max(settled, room);
      if (settled < hints.ceiling) walk(from, vocabulary.plain_trie(), settled, mask);
    }
    if (matcher.complete(from)) {
      for (const Token stop : vocabulary.stop_tokens()) allow(mask, stop);
    }
    if (has_room_for_mask()) masks.emplace(from, mask);
  }

  // Adds the tokens that may come and are longer than `settled`.
  void walk(Matcher::State from, std::span<const TokenIndex::TrieNode> trie, uint32_t settled, Mask& mask) {
    path[0] = from;
    for (size_t at = 0, visits = 1; at < trie.size(); ++visits) {
      if (visits % kNodesBetweenMeterings == 0) meter.spend(kNodesBetweenMeterings);
      const TokenIndex::TrieNode& node = trie[at];
      const Matcher::State state =
          node.longest > settled ? matcher.next(path[node.depth], node.byte) : Matcher::kRejected;
      if (state == Matcher::kRejected) {
        at = node.end;
        continue;
      }
      if (node.token >= 0) allow(mask, node.token);
      path[node.depth + 1] = state;
      ++at;
    }
  }

  [[nodiscard]] size_t mask_bytes() const { return vocabulary.mask_words() * sizeof(uint32_t); }
  [[nodiscard]] bool has_room_for_mask() const {
    return (masks.size() + 1) * mask_bytes() <= half_cache_bytes;
  }

  const TokenIndex& vocabulary;
  size_t half_cache_bytes;
  RamLease ram;
  bool has_sets;
  Meter meter;
  Matcher matcher;
  UniqueItems unique_items{matcher, vocabulary, meter};
  ItemTracker::Hashes seen_items;

  Position current{Matcher::kRejected, ItemTracker(seen_items)};  // Rejected until it has started.
  std::string unread;                                             // Accepted, and beyond `current`.
  Mask next;
  bool next_is_known = false;

  size_t kept_bytes = 0;  // Of the matcher when it last started afresh: what the text's nesting takes.
  std::unordered_map<Matcher::State, Mask> masks;
  std::vector<Matcher::State> path = std::vector<Matcher::State>(vocabulary.longest_spelling() + 1);
};

Constraint::Constraint(const Grammar& grammar, const TokenIndex& vocabulary, size_t cache_bytes, RamLease ram)
    : state_(std::make_unique<State>(grammar, vocabulary, cache_bytes, std::move(ram))) {}
Constraint::Constraint(Constraint&&) noexcept = default;
Constraint& Constraint::operator=(Constraint&&) noexcept = default;
Constraint::~Constraint() = default;

bool Constraint::prepare(size_t work, const std::stop_token& stop) {
  State& state = *state_;
  return state.next_is_known || state.within(work, stop, [&] {
    state.make_room();
    state.find_mask(state.current, state.next);
    if (allows_nothing(state.next))
      throw Error("the model has no token that can continue the required format");
    state.next_is_known = true;
  });
}

std::span<const uint32_t> Constraint::allowed() {
  prepare();
  return state_->next;
}

bool Constraint::allowed_after(std::span<const Token> tokens, Mask& mask, size_t work) {
  State& state = *state_;
  bool found = false;
  state.within(work, {}, [&] {
    Position reached = state.current;
    const auto follows = [&](Token token) {
      const std::string_view spelling = state.vocabulary.spelling(token);
      return !spelling.empty() &&
             std::ranges::all_of(spelling, [&](char byte) { return advance(state.matcher, reached, byte); });
    };
    if (!std::ranges::all_of(tokens, follows)) return;
    state.find_mask(reached, mask);
    found = !allows_nothing(mask);
  });
  return found;
}

void Constraint::accept(Token token) {
  if (!allows(allowed(), token)) throw Error("token {} does not continue the required format", token);
  state_->unread += state_->vocabulary.spelling(token);
  state_->next_is_known = false;
}

void Constraint::restart(std::string_view opening) {
  State& state = *state_;
  state.seen_items.clear();
  state.current = {Matcher::kRejected, ItemTracker(state.seen_items)};
  state.unread = opening;
  state.next_is_known = false;
}

bool Constraint::try_accept(char byte) {
  State& state = *state_;
  bool fits = false;
  state.within(kAnyWork, {}, [&] { fits = state.unique_items.admits(state.current, {&byte, 1}); });
  if (!fits) return false;
  state.unread += byte;
  state.next_is_known = false;
  return true;
}

}  // namespace strata::grammar
