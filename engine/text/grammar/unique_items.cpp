#include "engine/text/grammar/unique_items.h"

namespace strata::grammar {
namespace {

constexpr size_t kWorkToTryAByte = 32;

// A search that gets this far is among so many values that it takes one of them to be new.
constexpr size_t kMaxSearchSteps = 200'000;
constexpr int kMaxSearchDepth = 1000;

}  // namespace

bool advance(Matcher& matcher, Position& position, char byte) {
  position.state = matcher.next(position.state, byte);
  return position.state != Matcher::kRejected &&
         position.items.feed(byte, byte == '[' && matcher.opens_set(position.state));
}

bool UniqueItems::admits(Position position, std::string_view text) {
  meter_.spend(kWorkToTryAByte * text.size());
  for (const char byte : text) {
    if (!advance(matcher_, position, byte)) return false;
  }
  steps_left_ = kMaxSearchSteps;
  return can_become_new(position, 0);
}

void UniqueItems::narrow(const Position& position, Mask& mask) {
  const ItemTracker& items = position.items;
  if (items.may_repeat() || items.in_word()) {
    for (const auto trie : {vocabulary_.plain_trie(), vocabulary_.other_trie()})
      walk(position, trie, 0, trie.size(), mask);
  }
  // A token may also go on into a further item.
  for (const Token token : vocabulary_.with_comma()) {
    if (!allows(mask, token)) continue;
    const std::string_view text = vocabulary_.spelling(token);
    const bool stays_outside = !items.in_set() && text.find('[') == std::string_view::npos;
    const bool stays_in_string = items.in_string() && text.find('"') == std::string_view::npos;
    if (!stays_outside && !stays_in_string && !admits(position, text)) forbid(mask, token);
  }
}

// Visits the siblings in a part of the trie, and goes down for as long as they might repeat an item.
void UniqueItems::walk(const Position& position, std::span<const TokenIndex::TrieNode> trie, size_t from,
                       size_t to, Mask& mask) {
  for (size_t at = from; at < to; at = trie[at].end) {
    if (matcher_.next(position.state, trie[at].byte) == Matcher::kRejected) continue;
    meter_.spend(kWorkToTryAByte);
    Position next = position;
    steps_left_ = kMaxSearchSteps;
    if (!advance(matcher_, next, static_cast<char>(trie[at].byte)) || !can_become_new(next, 0)) {
      for (const TokenIndex::TrieNode& node : trie.subspan(at, trie[at].end - at)) {
        if (node.token >= 0) forbid(mask, node.token);
      }
    } else if (next.items.may_repeat() || next.items.in_word()) {
      walk(next, trie, at + 1, trie[at].end, mask);
    }
  }
}

// Other spellings of the same value need not be tried, so white space and escapes come last.
bool UniqueItems::can_become_new(const Position& position, int depth) {
  if (!position.items.may_repeat() || depth == kMaxSearchDepth || steps_left_ == 0) return true;
  --steps_left_;
  meter_.spend(256);
  bool tried = false;
  const auto leads_on = [&](int byte) {
    if (matcher_.next(position.state, byte) == Matcher::kRejected) return false;
    tried = true;
    meter_.spend(kWorkToTryAByte);
    Position next = position;
    return advance(matcher_, next, static_cast<char>(byte)) && can_become_new(next, depth + 1);
  };
  for (int byte = position.items.in_string() ? 0 : ' ' + 1; byte < 256; ++byte) {
    if (byte != '\\' && leads_on(byte)) return true;
  }
  return position.items.in_string() ? leads_on('\\') : !tried && leads_on(' ');
}

}  // namespace strata::grammar
