#include "engine/text/grammar/item_tracker.h"

#include <algorithm>
#include <charconv>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/json/reader.h"
#include "engine/text/chat/marks.h"

namespace strata::grammar {
namespace {

constexpr uint64_t kEndOfScalar = 256;
constexpr uint64_t kWord = 'w';
constexpr size_t kExactDigits = 15;  // Longer numbers may differ and still round to one double.

// The finaliser of SplitMix64.
uint64_t mix(uint64_t first, uint64_t second) {
  uint64_t x = first * 0x9E3779B97F4A7C15 + second + 1;
  x = (x ^ x >> 30) * 0xBF58476D1CE4E5B9;
  x = (x ^ x >> 27) * 0x94D049BB133111EB;
  return x ^ x >> 31;
}

// Without an exponent or needless zeros.
std::string canonical(const std::string& word) {
  double number = 0;
  if (std::from_chars(word.data(), word.data() + word.size(), number).ec != std::errc()) return word;
  if (number == 0) return "0";
  if (word.find_first_of(".eE") == std::string::npos) return word;
  char digits[400];  // The longest is that of the smallest double.
  return {digits, std::to_chars(digits, std::end(digits), number, std::chars_format::fixed).ptr};
}

}  // namespace

bool ItemTracker::feed(char byte, bool opens_set) {
  using Kind = Frame::Kind;
  if (!in_set() && !opens_set) return true;
  if (in_string_) return feed_string(byte);
  const bool is_quote = byte == '"' || byte == text::mark::kQuote;
  const bool within_key = byte == ' ' && in_word() && frames_.back().kind == Kind::object;
  if (within_key || (!is_quote && std::string_view("[]{},: \t\n<").find(byte) == std::string_view::npos)) {
    word_ += byte;
    return true;
  }
  if (in_word() && !end_word()) return false;
  if (is_quote) {
    in_string_ = true;
    quote_ = byte;
    scalar_ = '"';
  } else if (byte == '[' || byte == '{') {
    const Kind kind = opens_set ? Kind::set : byte == '[' ? Kind::array : Kind::object;
    frames_.push_back({.kind = kind, .hash = mix(0, byte), .salt = mix(kEndOfScalar, ++sets_)});
  } else if (byte == ']' || byte == '}') {
    const uint64_t hash = frames_.back().hash;
    frames_.pop_back();
    return !in_set() || end_value(hash);
  } else if (byte == ',' && frames_.back().kind == Kind::set) {
    frames_.back().item_is_new = false;
  } else if (byte == '<') {
    frames_.clear();  // It was a <parameter>'s bare string that began with a bracket.
  }
  return true;
}

bool ItemTracker::feed_string(char byte) {
  if (!escape_.empty() || (byte == '\\' && quote_ == '"')) {
    feed_escape(byte);
  } else if (byte == quote_) {
    in_string_ = false;
    extend_scalar(kEndOfScalar);
    return end_value(scalar_);
  } else {
    extend_scalar(static_cast<uint8_t>(byte));
  }
  return true;
}

void ItemTracker::feed_escape(char byte) {
  escape_ += byte;
  size_t length = escape_.starts_with("\\u") ? 6 : 2;
  unsigned unit = 0;
  if (escape_.size() >= 6) std::from_chars(&escape_[2], &escape_[6], unit, 16);
  if (unit >> 10 == 0xD800 >> 10) length = 12;
  if (escape_.size() < length) return;

  const std::string escape = std::exchange(escape_, {});
  try {
    const json::Document decoded('"' + escape + '"');
    for (const char meant : decoded.root().text()) extend_scalar(static_cast<uint8_t>(meant));
  } catch (const Error&) {
    frames_.clear();  // Likewise no JSON.
    in_string_ = false;
  }
}

bool ItemTracker::end_word() {
  scalar_ = kWord;
  for (const char byte : canonical(std::exchange(word_, {}))) extend_scalar(static_cast<uint8_t>(byte));
  extend_scalar(kEndOfScalar);
  return end_value(scalar_);
}

bool ItemTracker::end_value(uint64_t hash) {
  using Kind = Frame::Kind;
  Frame& frame = frames_.back();
  if (frame.kind == Kind::object) {
    frame = {.kind = Kind::object_after_key, .hash = frame.hash, .salt = hash};
  } else if (frame.kind == Kind::object_after_key) {
    frame.kind = Kind::object;
    frame.hash += mix(frame.salt, hash);
  } else {
    frame.hash = mix(frame.hash, hash);
  }
  if (frame.kind != Kind::set) return true;
  const uint64_t item = mix(frame.salt, hash);
  if (knows(item)) return false;
  uncommitted_.push_back(item);
  frame.item_is_new = true;
  return true;
}

void ItemTracker::extend_scalar(uint64_t unit) {
  scalar_ = mix(scalar_, unit);
  if (knows(scalar_)) return;
  uncommitted_.push_back(scalar_);
  for (Frame& frame : frames_) frame.item_is_new = true;
}

bool ItemTracker::may_repeat() const {
  return !std::ranges::all_of(frames_, &Frame::item_is_new) && !word_is_new();
}

// Whether no earlier number starts as this one does.
bool ItemTracker::word_is_new() const {
  std::string_view start = word_;
  if (start.empty() || start.size() > kExactDigits || start.find_first_of("eE") != std::string_view::npos)
    return false;
  if (start.find('.') != std::string_view::npos) start = start.substr(0, start.find_last_not_of('0') + 1);
  if (start.ends_with('.')) start.remove_suffix(1);
  uint64_t hash = kWord;
  for (const char byte : start) hash = mix(hash, static_cast<uint8_t>(byte));
  return start != "-" && start != "-0" && !knows(hash);
}

bool ItemTracker::knows(uint64_t hash) const {
  return seen_->contains(hash) || std::ranges::find(uncommitted_, hash) != uncommitted_.end();
}

void ItemTracker::commit() {
  seen_->insert(uncommitted_.begin(), uncommitted_.end());
  uncommitted_.clear();
}

}  // namespace strata::grammar
