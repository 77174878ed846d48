#include "engine/grammar/constraint.h"

#include <algorithm>
#include <functional>
#include <unordered_map>

#include "engine/grammar/matcher.h"

namespace strata::grammar {

struct Constraint::State {
  Mask make_mask() {
    Mask mask(vocabulary.mask_words());
    const uint32_t room = std::min(matcher.room(current), kUnlimited - 1);
    for (const Vocabulary::Group& group : vocabulary.groups()) {
      if (room >= group.room_needed) {
        std::ranges::transform(mask, group.mask, mask.begin(), std::bit_or());
      } else {
        walk(group.trie, mask);
      }
    }
    if (matcher.complete(current)) {
      for (const Token stop : vocabulary.stop_tokens()) allow(mask, stop);
    }
    if (std::ranges::all_of(mask, std::logical_not()))
      throw Error("the model has no token that can continue the required format");
    return mask;
  }

  void walk(std::span<const Vocabulary::TrieNode> trie, Mask& mask) {
    path[0] = current;
    for (size_t at = 0; at < trie.size();) {
      const Vocabulary::TrieNode& node = trie[at];
      const Matcher::State state = matcher.next(path[node.depth], node.byte);
      if (state == Matcher::kRejected) {
        at = node.end;
        continue;
      }
      if (node.token >= 0) allow(mask, node.token);
      path[node.depth + 1] = state;
      ++at;
    }
  }

  const Vocabulary& vocabulary;
  size_t half_cache_bytes;
  Matcher matcher;
  Matcher::State current = matcher.start();
  size_t kept_bytes = 0;  // Of the matcher when it last started afresh: what the text's nesting takes.
  std::unordered_map<Matcher::State, Mask> masks;
  std::vector<Matcher::State> path = std::vector<Matcher::State>(vocabulary.longest_spelling() + 1);
};

Constraint::Constraint(const Grammar& grammar, const Vocabulary& vocabulary, size_t cache_bytes)
    : state_(std::make_unique<State>(State{vocabulary, cache_bytes / 2, Matcher(grammar.network())})) {}
Constraint::Constraint(Constraint&&) noexcept = default;
Constraint& Constraint::operator=(Constraint&&) noexcept = default;
Constraint::~Constraint() = default;

std::span<const uint32_t> Constraint::allowed() {
  State& state = *state_;
  if (const auto known = state.masks.find(state.current); known != state.masks.end()) return known->second;
  if ((state.masks.size() + 1) * state.vocabulary.mask_words() * sizeof(uint32_t) > state.half_cache_bytes)
    state.masks.clear();
  return state.masks.emplace(state.current, state.make_mask()).first->second;
}

void Constraint::accept(Token token) {
  State& state = *state_;
  const std::span<const Token> stops = state.vocabulary.stop_tokens();
  if (std::ranges::find(stops, token) != stops.end() && complete()) return;
  const std::string_view spelling = state.vocabulary.spelling(token);
  Matcher::State next = spelling.empty() ? Matcher::kRejected : state.current;
  for (const char byte : spelling) next = state.matcher.next(next, byte);
  if (next == Matcher::kRejected) throw Error("token {} does not continue the required format", token);

  state.current = next;
  if (state.matcher.bytes() > state.kept_bytes + state.half_cache_bytes) {
    state.current = state.matcher.keep_only(next);
    state.kept_bytes = state.matcher.bytes();
    state.masks.clear();
  }
}

bool Constraint::complete() const { return state_->matcher.complete(state_->current); }

}  // namespace strata::grammar
