#include "engine/text/readers/gemma_arguments.h"

#include <utility>

#include "engine/text/chat/marks.h"
#include "engine/text/readers/reader.h"
#include "engine/text/tools/lookahead.h"

namespace strata::tools {
namespace {

bool is_quote(std::string_view unit) { return unit.front() == text::mark::kQuote; }
bool is_one_of(std::string_view unit, std::string_view bytes) {
  return bytes.find(unit.front()) != std::string_view::npos;
}

}  // namespace

bool GemmaArguments::feed(std::string_view unit, std::string& out) {
  if (complete()) return is_space(unit) || is_one_of(unit, "})");
  switch (at_) {
    case At::key:
      return is_space(unit) || close_if(unit, out) || start_key(unit, out);
    case At::bare_key:
      if (is_one_of(unit, ":=")) {
        key_ = std::string(trimmed(key_));
        return !key_.empty() && end_key(out);
      }
      key_ += unit;
      return !is_quote(unit) && !is_one_of(unit, "{}[],\"");
    case At::quoted_key:
      if (unit == key_quote_) at_ = At::colon;
      if (unit != key_quote_) key_ += unit;
      return unit == key_quote_ || !is_quote(unit);
    case At::colon:
      return is_space(unit) || (unit == ":" && end_key(out));
    case At::value:
      return is_space(unit) || (closers_.back() == ']' && close_if(unit, out)) || start_value(unit, out);
    case At::string:
      is_quote(unit) ? string_.close(out) : string_.feed(unit, out);
      if (is_quote(unit)) at_ = At::after_value;
      return true;
    case At::json_string:
      if (is_quote(unit) || json_string_.feed(unit, out) == 0) return false;
      if (json_string_.complete()) at_ = At::after_value;
      return true;
    case At::word:
      return is_quote(unit) ? quote_after_word(out) && (at_ == At::after_value || feed(unit, out))
                            : extend_word(unit, out);
    case At::after_value:
      return is_space(unit) || after_value(unit, out);
  }
  return false;
}

bool GemmaArguments::close(bool has_end_marker, std::string& out) {
  if (!complete() && at_ == At::word) {
    if (!replay_word(out)) return false;
    // Only a bracket could show that a string without quotes is whole.
    if (has_end_marker && at_ == At::word && !word_as_json().starts_with('"')) end_word(out);
  }
  break_off(out);
  while (has_end_marker && !complete() && at_ == At::after_value) close_if({&closers_.back(), 1}, out);
  return complete();
}

void GemmaArguments::break_off(std::string& out) {
  if (at_ == At::string) string_.break_off(out);
}

bool GemmaArguments::start_key(std::string_view unit, std::string& out) {
  if (unit == "{") return closers_.size() == 1 && key_.empty();
  key_.clear();
  key_quote_ = unit;
  at_ = is_quote(unit) || is_one_of(unit, "\"'") ? At::quoted_key : At::bare_key;
  return at_ == At::quoted_key || feed(unit, out);
}

bool GemmaArguments::end_key(std::string& out) {
  if (std::exchange(guessed_end_, false) && is_typed() && !schemas_->takes(tool_, key_)) return false;
  out += std::exchange(comma_, {}) + '"';
  append_escaped(key_, out);
  out += "\":";
  at_ = At::value;
  return true;
}

bool GemmaArguments::start_value(std::string_view unit, std::string& out) {
  if (is_one_of(unit, ",}]")) return false;
  out += std::exchange(comma_, {});
  if (is_quote(unit)) {
    string_ = TypedValue((types() & kString) != 0 ? kString : types());
    at_ = At::string;
  } else if (is_one_of(unit, "\"'")) {
    json_string_ = {};
    json_string_.feed(unit, out);
    at_ = At::json_string;
  } else if (is_one_of(unit, "{[")) {
    out += unit;
    closers_ += unit == "{" ? '}' : ']';
    at_ = unit == "{" ? At::key : At::value;
  } else {
    word_ = unit;
    word_may_have_ended_ = false;
    at_ = At::word;
  }
  return true;
}

bool GemmaArguments::extend_word(std::string_view unit, std::string& out) {
  constexpr size_t kMaxScalarBytes = 64;
  if (!word_may_have_ended_ && is_one_of(unit, ",}])")) {
    const bool is_scalar = word_.size() <= kMaxScalarBytes && !word_as_json().starts_with('"');
    if (is_scalar || (replaying_ && unit != ")")) {
      end_word(out);
      return after_value(unit, out);
    }
    word_may_have_ended_ = unit != ")";
  }
  word_ += unit;
  return true;
}

// The mark either ends a string that lacks its first, or opens a later value.
bool GemmaArguments::quote_after_word(std::string& out) {
  const std::string_view last = trimmed(word_).substr(trimmed(word_).size() - 1);
  const bool holds_parameter = word_holds_parameter();
  if (word_may_have_ended_ && is_one_of(last, closers_.back() == ']' || holds_parameter ? ":[," : ":["))
    return replay_word(out) && !complete() && at_ != At::word && at_ != At::after_value;
  if (holds_parameter) return false;
  string_ = TypedValue((types() & kString) != 0 ? kString : types());
  string_.feed(word_, out);
  string_.close(out);
  at_ = At::after_value;
  return true;
}

// Reads what has gathered again, with each word ending as soon as it can.
bool GemmaArguments::replay_word(std::string& out) {
  const std::string text = std::exchange(word_, {});
  word_may_have_ended_ = false;
  replaying_ = true;
  bool fits = true;
  for (std::string_view rest = text; fits && !rest.empty();) {
    const size_t bytes = first_utf8_char(rest).bytes;
    fits = feed(rest.substr(0, bytes), out);
    rest.remove_prefix(bytes);
  }
  replaying_ = false;
  return fits;
}

void GemmaArguments::end_word(std::string& out) {
  const std::string json = word_as_json();
  guessed_end_ = json.starts_with('"');
  out += json;
  at_ = At::after_value;
}

bool GemmaArguments::after_value(std::string_view unit, std::string& out) {
  if (unit != ",") return close_if(unit, out);
  comma_ = unit;
  at_ = closers_.back() == '}' ? At::key : At::value;
  return true;
}

bool GemmaArguments::close_if(std::string_view unit, std::string& out) {
  if (unit.front() != closers_.back() && (unit != ")" || closers_.size() > 1)) return false;
  out += closers_.back();
  closers_.pop_back();
  comma_.clear();
  at_ = At::after_value;
  return true;
}

std::string GemmaArguments::word_as_json() const {
  TypedValue value((types() | kNull) & ~(kArray | kObject));
  std::string json;
  value.feed(trimmed(word_), json);
  value.close(json);
  return json;
}

bool GemmaArguments::word_holds_parameter() const {
  for (size_t at = 0; is_typed() && (at = word_.find(',', at)) != std::string::npos;) {
    const std::string_view rest = std::string_view(word_).substr(++at, kMaxNameBytes);
    const size_t colon = rest.find(':');
    if (colon != std::string_view::npos && schemas_->takes(tool_, rest.substr(0, colon))) return true;
  }
  return false;
}

}  // namespace strata::tools
