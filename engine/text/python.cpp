#include "engine/text/python.h"

#include <algorithm>

#include "engine/base/strings.h"

namespace strata::python {
namespace {

bool is_space(char32_t code) {
  constexpr std::u32string_view kOthers = U"\x85\xA0\u1680\u2028\u2029\u202F\u205F\u3000";
  return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ') ||
         (code >= 0x2000 && code <= 0x200A) || kOthers.find(code) != std::u32string_view::npos;
}

// Only a schema's list of type names comes here, so nothing needs escaping.
std::string repr(const json::Value& value) { return value.is_text() ? "'" + str(value) + "'" : str(value); }

}  // namespace

std::string_view strip(std::string_view text) {
  size_t first = text.size();
  size_t end = text.size();
  for (size_t at = 0; at < text.size();) {
    const Utf8Char next = first_utf8_char(text.substr(at));
    if (!is_space(next.code)) {
      first = std::min(first, at);
      end = at + next.bytes;
    }
    at += next.bytes;
  }
  return text.substr(first, end - first);
}

std::string_view lstrip_newlines(std::string_view text) {
  return text.substr(std::min(text.find_first_not_of('\n'), text.size()));
}

std::string_view rstrip_newlines(std::string_view text) {
  return text.substr(0, text.find_last_not_of('\n') + 1);
}

std::string str(const json::Value& value) {
  switch (value.type()) {
    case json::Value::Type::absent:
      return "";
    case json::Value::Type::null:
      return "None";
    case json::Value::Type::flag:
      return value.flag() ? "True" : "False";
    case json::Value::Type::text:
      return std::string(value.text());
    case json::Value::Type::array: {
      std::string items;
      for (const json::Value& item : value.items())
        items.append(items.empty() ? "" : ", ").append(repr(item));
      return "[" + items + "]";
    }
    default:
      return value.dump(json::Spacing::python);
  }
}

std::string json_or_str(const json::Value& value) {
  return value.is_array() || value.is_object() ? value.dump(json::Spacing::python) : str(value);
}

}  // namespace strata::python
