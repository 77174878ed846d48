#include "engine/text/grammar/token_index.h"

#include <algorithm>
#include <limits>
#include <optional>
#include <utility>

#include "engine/base/strings.h"
#include "engine/text/grammar/network.h"
#include "engine/text/tokenizer/tokenizer.h"

namespace strata::grammar {
namespace {

struct Entry {
  std::string_view spelling;
  Token token;
  size_t length;
  auto operator<=>(const Entry&) const = default;
};

std::vector<std::string> spellings_of(const text::Tokenizer& tokenizer, int logits,
                                      std::span<const Token> markers,
                                      std::span<const text::MarkedToken> marked) {
  std::vector<std::string> spellings(logits);
  for (Token token = 0; token < std::min(logits, tokenizer.size()); ++token) {
    if (!tokenizer.is_control(token) || std::ranges::count(markers, token) != 0)
      spellings[token] = tokenizer.bytes(token);
    if (marked.empty()) continue;
    std::ranges::replace_if(spellings[token], text::is_mark, text::mark::kBadByte);
    const auto found = std::ranges::find(marked, tokenizer.bytes(token), &text::MarkedToken::name);
    if (found != marked.end() && tokenizer.is_control(token)) spellings[token] = found->mark;
  }
  return spellings;
}

// Empty unless it is plain text.
std::optional<size_t> plain_characters(std::string_view spelling) {
  size_t characters = 0;
  for (; !spelling.empty(); ++characters) {
    const Utf8Char next = first_utf8_char(spelling);
    if (next.state != Utf8Char::State::valid || !is_plain(next.code)) return std::nullopt;
    spelling.remove_prefix(next.bytes);
  }
  return characters;
}

std::vector<TokenIndex::TrieNode> make_trie(std::vector<Entry> tokens) {
  std::ranges::sort(tokens);
  std::vector<TokenIndex::TrieNode> trie;
  std::vector<size_t> path;
  const auto climb_to = [&](size_t depth) {
    for (; path.size() > depth; path.pop_back()) trie[path.back()].end = static_cast<uint32_t>(trie.size());
  };
  std::string_view previous;
  for (const auto& [spelling, token, length] : tokens) {
    const auto shared = static_cast<size_t>(std::ranges::mismatch(spelling, previous).in1 - spelling.begin());
    climb_to(std::min(shared, spelling.size() - 1));
    for (size_t depth = path.size(); depth < spelling.size(); ++depth) {
      path.push_back(trie.size());
      trie.push_back({0, kNoToken, static_cast<uint16_t>(depth), static_cast<uint8_t>(spelling[depth])});
    }
    trie.back().token = token;
    for (const size_t node : path) trie[node].longest = std::clamp<size_t>(length, trie[node].longest, 255);
    previous = spelling;
  }
  climb_to(0);
  return trie;
}

}  // namespace

TokenIndex::TokenIndex(const text::Tokenizer& tokenizer, int logits, std::span<const Token> markers,
                       std::span<const text::MarkedToken> marked)
    : TokenIndex(spellings_of(tokenizer, logits, markers, marked), tokenizer.stop_tokens()) {}

TokenIndex::TokenIndex(std::vector<std::string> spellings, std::span<const Token> stop_tokens)
    : spellings_(std::move(spellings)) {
  for (const Token stop : stop_tokens) {
    if (static_cast<size_t>(stop) >= spellings_.size()) continue;
    stop_tokens_.push_back(stop);
    spellings_[stop].clear();
  }
  plain_.resize(mask_words());
  up_to_.resize(kLongestSorted + 1, plain_);
  std::vector<Entry> plain;
  std::vector<Entry> others;
  for (Token token = 0; static_cast<size_t>(token) < spellings_.size(); ++token) {
    std::string& spelling = spellings_[token];
    if (spelling.size() > std::numeric_limits<uint16_t>::max()) spelling.clear();
    if (spelling.empty()) continue;
    const std::optional<size_t> characters = plain_characters(spelling);
    const size_t length = characters.value_or(spelling.size());
    (characters ? plain : others).push_back({spelling, token, length});
    if (characters) allow(plain_, token);
    for (size_t most = length; most <= kLongestSorted; ++most) allow(up_to_[most], token);
    if (spelling.find(',') != std::string::npos) with_comma_.push_back(token);
    longest_spelling_ = std::max(longest_spelling_, spelling.size());
  }
  plain_trie_ = make_trie(std::move(plain));
  other_trie_ = make_trie(std::move(others));
}

}  // namespace strata::grammar
