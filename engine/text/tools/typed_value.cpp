#include "engine/text/tools/typed_value.h"

#include <algorithm>
#include <cctype>

#include "engine/text/tools/json_stream.h"
#include "engine/text/tools/lookahead.h"

namespace strata::tools {
namespace {

// Longer text is no number, boolean or null.
constexpr size_t kMaxScalarBytes = 64;

bool is_word(std::string_view text, std::string_view word) {
  return std::ranges::equal(text, word, [](unsigned char a, char b) { return std::tolower(a) == b; });
}

// `repairs_brackets` lets closing brackets at the end be too few or too many.
std::optional<std::string> as_json(std::string_view text, bool repairs_brackets = false) {
  JsonStream stream;
  std::string json;
  text.remove_prefix(stream.feed(text, json));
  if (text.find_first_not_of(repairs_brackets ? "]} \n" : "") != std::string_view::npos) return std::nullopt;
  if (std::string space; text.empty()) stream.feed(" ", space);  // Ends a number.
  if (repairs_brackets && stream.may_close()) stream.close(json);
  return stream.complete() ? std::optional(json) : std::nullopt;
}

std::optional<std::string> as_number(std::string_view text, Types types) {
  const std::string sign = text.starts_with('-') ? "-" : "";
  const bool may_be_text = (types & kString) != 0;
  if (!sign.empty() || (text.starts_with('+') && !may_be_text)) text.remove_prefix(1);
  const auto digit_at = [&](size_t at) { return at < text.size() && text[at] >= '0' && text[at] <= '9'; };
  while (!may_be_text && text.starts_with('0') && digit_at(1)) text.remove_prefix(1);
  if (!may_be_text && text.starts_with('.')) return as_json(sign + '0' + std::string(text));
  const bool whole = text.find_first_of(".eE") == std::string_view::npos;
  if (!digit_at(0) || (may_be_text && !whole && (types & kFraction) == 0)) return std::nullopt;
  return as_json(sign + std::string(text));
}

}  // namespace

void TypedValue::feed(std::string_view text, std::string& out) {
  if (in_string_) return append_escaped(text, out);
  held_ += text;
  const bool may_be_scalar = (types_ & (kNull | kBoolean | kNumber)) != 0 && held_.size() <= kMaxScalarBytes;
  const bool blank = held_.size() <= kMaxScalarBytes && trimmed(held_).empty();
  if (types_ == kString || !(blank || may_be_scalar || may_be_container() || is_quoted())) start_string(out);
}

void TypedValue::close(std::string& out) {
  if (!in_string_) {
    if (const auto other = as_other_type()) {
      out += *other;
      return;
    }
    start_string(out);
  }
  out += '"';
}

void TypedValue::break_off(std::string& out) {
  if (in_string_ || held_.empty()) return;
  std::string prefix;
  if (may_be_container() && JsonStream().feed(held_, prefix) == held_.size()) {
    out += prefix;
  } else if (const auto other = as_other_type()) {
    out += *other;
  } else {
    start_string(out);
  }
}

bool TypedValue::may_be_container() const {
  const std::string_view start = trimmed(std::string_view(held_).substr(0, kMaxScalarBytes));
  const bool tuple = start.starts_with('(') && (types_ & kString) == 0;
  return ((start.starts_with('[') || tuple) && (types_ & kArray) != 0) ||
         (start.starts_with('{') && (types_ & kObject) != 0);
}

// Where no string is allowed, quotes can only be a slip.
bool TypedValue::is_quoted() const { return (types_ & kString) == 0 && held_.starts_with('"'); }

std::optional<std::string> TypedValue::as_other_type() const {
  const std::string_view text = trimmed(held_);
  if (may_be_container()) {
    const bool breaks_off = text.find_last_of(",[{(") == text.size() - 1;
    return as_json(text, (types_ & kString) == 0 && !breaks_off);
  }
  if (is_quoted()) {
    const std::optional<std::string> string = as_json(text);
    if (!string) return std::nullopt;
    TypedValue inner(types_);
    inner.held_ = json::Document(*string).root().text();
    return inner.as_other_type();
  }
  // Python's spellings come from the chat templates. Where text is allowed too, "none" is text.
  const bool any_case = (types_ & kString) == 0;
  const auto says = [&](std::string_view json, std::string_view python) {
    return text == json || text == python || (any_case && is_word(text, json));
  };
  if ((types_ & kBoolean) != 0 && says("true", "True")) return "true";
  if ((types_ & kBoolean) != 0 && says("false", "False")) return "false";
  if ((types_ & kNull) != 0 && says("null", "None")) return "null";
  return (types_ & kNumber) != 0 ? as_number(text, types_) : std::nullopt;
}

void TypedValue::start_string(std::string& out) {
  in_string_ = true;
  out += '"';
  append_escaped(held_, out);
  held_ = {};
}

}  // namespace strata::tools
