#include "engine/text/tokenizer/bpe.h"

#include <algorithm>
#include <charconv>
#include <functional>
#include <limits>
#include <map>
#include <optional>
#include <queue>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace strata::text {
namespace {

// The byte that each character spells, or -1. The 68 invisible bytes are spelt from U+0100 onwards.
constexpr auto kSpeltBytes = [] {
  std::array<int, 256 + 68> bytes{};
  bytes.fill(-1);
  for (int byte = 0, spare = 256; byte < 256; ++byte) {
    const bool visible = (byte >= 33 && byte <= 126) || (byte >= 161 && byte != 173);
    bytes[visible ? byte : spare++] = byte;
  }
  return bytes;
}();

constexpr char32_t kSpeltSpace = U'\u2581';

// The byte that the whole spelling stands for, or -1.
int byte_of(std::string_view spelling, Alphabet alphabet) {
  if (alphabet == Alphabet::bytes) {
    const Utf8Char first = first_utf8_char(spelling);
    return first.bytes == spelling.size() && first.code < kSpeltBytes.size() ? kSpeltBytes[first.code] : -1;
  }
  uint8_t byte = 0;
  const bool is_byte = spelling.size() == 6 && spelling.starts_with("<0x") && spelling.ends_with('>') &&
                       std::from_chars(&spelling[3], &spelling[5], byte, 16).ptr == &spelling[5];
  return is_byte ? byte : -1;
}

uint64_t pair_key(Token left, Token right) {
  return uint64_t{static_cast<uint32_t>(left)} << 32 | static_cast<uint32_t>(right);
}

// A word's tokens form a linked list. One that was merged into its left neighbour is kNoToken.
struct Symbol {
  Token token;
  int previous;
  int next;
};

// Ordered by rank, and then leftmost first.
struct Candidate {
  uint32_t rank;
  int left;

  auto operator<=>(const Candidate&) const = default;
};

// Gives out candidates in their order. One heap for an endless word would miss the cache at every level,
// so there each rank waits in a list of its own, and is then swept from left to right.
class Candidates {
 public:
  explicit Candidates(size_t symbols)
      : first_waiting_rank_(symbols < kLongWord ? std::numeric_limits<uint32_t>::max() : 0) {}

  void push(Candidate candidate) {
    if (candidate.rank < first_waiting_rank_) return heap_.push(candidate);
    waiting_[candidate.rank].push_back(candidate.left);
  }

  std::optional<Candidate> pop() {
    if (heap_.empty() && swept_ == sweep_.size() && !waiting_.empty()) start_sweep();
    if (swept_ < sweep_.size()) {
      const Candidate next{first_waiting_rank_ - 1, sweep_[swept_]};
      if (heap_.empty() || next < heap_.top()) {
        ++swept_;
        return next;
      }
    }
    if (heap_.empty()) return std::nullopt;
    const Candidate best = heap_.top();
    heap_.pop();
    return best;
  }

 private:
  static constexpr size_t kLongWord = 1024;

  void start_sweep() {
    auto lowest = waiting_.extract(waiting_.begin());
    first_waiting_rank_ = lowest.key() + 1;
    sweep_ = std::move(lowest.mapped());
    swept_ = 0;
    if (!std::ranges::is_sorted(sweep_)) std::ranges::stable_sort(sweep_);
  }

  uint32_t first_waiting_rank_;
  std::map<uint32_t, std::vector<int>> waiting_;
  std::vector<int> sweep_;
  size_t swept_ = 0;
  std::priority_queue<Candidate, std::vector<Candidate>, std::greater<>> heap_;  // the ranks that do not wait
};

}  // namespace

std::string unspell(std::string_view spelling, Alphabet alphabet) {
  if (const int byte = spelling.empty() ? -1 : byte_of(spelling, alphabet); byte >= 0)
    return {static_cast<char>(byte)};
  std::string bytes;
  while (!spelling.empty()) {
    const Utf8Char next = first_utf8_char(spelling);
    if (alphabet == Alphabet::bytes && next.code < kSpeltBytes.size() && kSpeltBytes[next.code] >= 0) {
      bytes += static_cast<char>(kSpeltBytes[next.code]);
    } else if (alphabet == Alphabet::characters && next.code == kSpeltSpace) {
      bytes += ' ';
    } else {
      bytes += spelling.substr(0, next.bytes);
    }
    spelling.remove_prefix(next.bytes);
  }
  return bytes;
}

BytePairs::BytePairs(std::span<const std::string_view> spellings, std::span<const std::string_view> merges,
                     Alphabet alphabet, const std::function<bool(Token)>& is_control) {
  std::unordered_map<std::string_view, Token> ids(spellings.size());
  byte_tokens_.fill(kNoToken);
  for (Token token = 0; token < std::ssize(spellings); ++token) {
    const std::string_view spelling = spellings[token];
    if (spelling.empty() || !ids.emplace(spelling, token).second || is_control(token)) continue;
    const Utf8Char first = first_utf8_char(spelling);
    if (const int byte = byte_of(spelling, alphabet); byte >= 0) {
      byte_tokens_[byte] = token;
    } else if (alphabet == Alphabet::characters && first.bytes == spelling.size()) {
      character_tokens_[first.code] = token;
      if (first.code == kSpeltSpace) character_tokens_[' '] = token;
    }
  }

  merges_.reserve(merges.size());
  for (uint32_t rank = 0; rank < merges.size(); ++rank) {
    const std::string_view merge = merges[rank];
    const auto id_of = [&](std::string_view spelling) {
      const auto found = ids.find(spelling);
      if (found != ids.end()) return found->second;
      throw Error(
          "the model's tokenizer is damaged: merge {} (\"{}\") needs a token that it lacks; download or "
          "convert the model anew",
          rank, printable(merge));
    };
    const std::string_view left = merge.substr(0, merge.find(' '));
    const std::string_view right = merge.substr(std::min(left.size() + 1, merge.size()));
    const uint64_t pair = pair_key(id_of(left), id_of(right));
    const Token result = id_of(std::string(left).append(right));
    if (!is_control(result)) merges_.emplace(pair, Merge{rank, result});
  }
}

const BytePairs::Merge* BytePairs::merge_of(Token left, Token right) const {
  const auto found = merges_.find(pair_key(left, right));
  return found == merges_.end() ? nullptr : &found->second;
}

void BytePairs::encode(std::string_view word, std::vector<Token>& tokens) const {
  std::vector<Symbol> symbols;
  symbols.reserve(word.size());
  while (!word.empty()) {
    Token token = byte_tokens_[static_cast<uint8_t>(word.front())];
    size_t bytes = 1;
    if (!character_tokens_.empty()) {
      const Utf8Char next = first_utf8_char(word);
      const auto found = character_tokens_.find(next.code);
      if (next.state == Utf8Char::State::valid && found != character_tokens_.end()) {
        token = found->second;
        bytes = next.bytes;
      }
    }
    word.remove_prefix(bytes);
    const auto index = static_cast<int>(symbols.size());
    if (token != kNoToken) symbols.push_back({token, index - 1, index + 1});
  }
  const auto end = static_cast<int>(symbols.size());

  const auto merge_at = [&](int left) {
    if (left < 0 || symbols[left].next == end) return static_cast<const Merge*>(nullptr);
    return merge_of(symbols[left].token, symbols[symbols[left].next].token);
  };
  Candidates queue(symbols.size());
  const auto offer = [&](int left) {
    if (const Merge* merge = merge_at(left)) queue.push({merge->rank, left});
  };
  for (int left = 0; left < end; ++left) offer(left);

  while (const std::optional<Candidate> popped = queue.pop()) {
    const Candidate best = *popped;
    const Merge* merge = merge_at(best.left);
    if (merge == nullptr || merge->rank != best.rank) continue;  // One of the pair has merged since.

    Symbol& left = symbols[best.left];
    Symbol& right = symbols[left.next];
    left.token = merge->result;
    left.next = right.next;
    right.token = kNoToken;
    if (left.next != end) symbols[left.next].previous = best.left;
    offer(left.previous);
    offer(best.left);
  }
  for (int at = 0; at != end; at = symbols[at].next) tokens.push_back(symbols[at].token);
}

}  // namespace strata::text
