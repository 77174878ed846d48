#include "engine/text/jinja/printing.h"

#include <utf8proc.h>

#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/json/writer.h"
#include "engine/base/strings.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/strings.h"

namespace strata::jinja {
namespace {

// Appends `text` between quotes. escape(code) gives a character's escape, or nothing if it needs none.
template <class Escape>
void append_quoted(Heap& heap, const Text& text, std::string_view quote, const Escape& escape, Text& out) {
  heap.spend(text.size() / 4);
  out.append(heap, quote);
  text.for_each_span([&](std::string_view bytes, Origin origin) {
    size_t copied = 0;
    for (size_t at = 0; at < bytes.size();) {
      if (const char byte = bytes[at]; byte >= ' ' && byte <= '~' && byte != '\\' && byte != quote[0]) {
        ++at;
        continue;
      }
      const Utf8Char next = first_utf8_char(bytes.substr(at));
      if (const std::string escaped = escape(next.code); !escaped.empty()) {
        out.append(heap, bytes.substr(copied, at - copied), origin);
        out.append(heap, escaped, origin);
        copied = at + next.bytes;
      }
      at += next.bytes;
    }
    out.append(heap, bytes.substr(copied), origin);
  });
  out.append(heap, quote);
}

std::string python_escape(uint32_t code) {
  if (const size_t known = std::u32string_view(U"\\'\n\r\t").find(code); known != kNowhere)
    return {'\\', "\\'nrt"[known]};
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  if (category != UTF8PROC_CATEGORY_CN && category < UTF8PROC_CATEGORY_ZS) return "";
  if (code < 0x100) return fmt::format("\\x{:02x}", code);
  return code < 0x10000 ? fmt::format("\\u{:04x}", code) : fmt::format("\\U{:08x}", code);
}

std::string json_escape(uint32_t code, bool ascii) {
  if (const size_t known = std::u32string_view(U"\\\"\n\r\t\b\f").find(code); known != kNowhere)
    return {'\\', "\\\"nrtbf"[known]};
  if (code >= ' ' && !ascii) return "";
  if (code < 0x10000) return fmt::format("\\u{:04x}", code);
  return fmt::format("\\u{:04x}\\u{:04x}", 0xD7C0 + (code >> 10), 0xDC00 + (code & 0x3FF));
}

std::string spell_number(const Value& number) {
  if (number.is_integral()) return std::to_string(number.integer());
  if (std::isfinite(number.real())) return json::Writer().value(number.real()).take();
  return std::isnan(number.real()) ? "nan" : number.real() < 0 ? "-inf" : "inf";
}

void append_repr(Heap& heap, const Value& value, Text& out) {
  const Heap::Level level(heap);
  std::string_view comma;
  if (value.is(Kind::string)) {
    const bool apostrophes = value.view().find('\'') != kNowhere && value.view().find('"') == kNowhere;
    append_quoted(heap, value.text(), apostrophes ? "\"" : "'", python_escape, out);
  } else if (value.is(Kind::boolean)) {
    out.append(heap, value.truth() ? "True" : "False");
  } else if (value.is_number()) {
    out.append(heap, spell_number(value));
  } else if (value.is(Kind::list) || value.is(Kind::tuple)) {
    out.append(heap, value.is(Kind::list) ? "[" : "(");
    for (const Value item : value.items()) {
      out.append(heap, std::exchange(comma, ", "));
      append_repr(heap, item, out);
    }
    out.append(heap, value.is(Kind::list) ? "]" : value.items().size() == 1 ? ",)" : ")");
  } else if (value.is(Kind::dict)) {
    out.append(heap, "{");
    for (const auto& [key, member] : value.dict().entries()) {
      out.append(heap, std::exchange(comma, ", "));
      append_repr(heap, key, out);
      out.append(heap, ": ");
      append_repr(heap, member, out);
    }
    out.append(heap, "}");
  } else if (value.kind() <= Kind::none) {
    out.append(heap, value.type_name());
  } else {
    out.append(heap, fmt::format("<{}>", value.type_name()));  // Python would print an address.
  }
}

class JsonPrinter {
 public:
  JsonPrinter(Heap& heap, const JsonStyle& style) : heap_(heap), style_(style) {}

  void print(const Value& value) {
    const Heap::Level level(heap_);
    if (value.is(Kind::string)) {
      append_quoted(
          heap_, value.text(), "\"", [&](char32_t code) { return json_escape(code, style_.ascii); }, out);
    } else if (value.is(Kind::list) || value.is(Kind::tuple)) {
      print_each("[]", value.items(), [&](const Value& item) { print(item); });
    } else if (value.is(Kind::dict)) {
      print_dict(value.dict());
    } else {
      out.append(heap_, scalar(value));
    }
  }

  Text out;

 private:
  static std::string scalar(const Value& value) {
    if (value.is(Kind::none)) return "null";
    if (value.is(Kind::boolean)) return value.truth() ? "true" : "false";
    if (!value.is_number()) value.reject("something that JSON can hold");
    if (std::isfinite(value.real())) return spell_number(value);
    return std::isnan(value.real()) ? "NaN" : value.real() < 0 ? "-Infinity" : "Infinity";
  }

  void print_dict(const Dict& dict) {
    std::vector<Dict::Entry> entries(dict.entries().begin(), dict.entries().end());
    if (style_.sorted) {
      std::ranges::stable_sort(entries,
                               [&](const auto& a, const auto& b) { return less(heap_, a.key, b.key); });
    }
    print_each("{}", entries, [&](const Dict::Entry& entry) {
      print(entry.key.is(Kind::string) ? entry.key : Text(heap_, scalar(entry.key)));
      out.append(heap_, style_.colon);
      print(entry.value);
    });
  }

  template <class List, class Print>
  void print_each(std::string_view brackets, const List& list, const Print& print_one) {
    out.append(heap_, brackets.substr(0, 1));
    ++depth_;
    for (size_t index = 0; index < list.size(); ++index) {
      if (index > 0) out.append(heap_, style_.comma);
      break_line();
      print_one(list[index]);
    }
    --depth_;
    if (!list.empty()) break_line();
    out.append(heap_, brackets.substr(1));
  }

  void break_line() {
    if (!style_.indent) return;
    out.append(heap_, "\n");
    for (int level = 0; level < depth_ && !style_.indent->empty(); ++level) out.append(heap_, *style_.indent);
  }

  Heap& heap_;
  const JsonStyle& style_;
  int depth_ = 0;
};

Text repr(Heap& heap, const Value& value) {
  Text out;
  append_repr(heap, value, out);
  return out;
}

// Python's format specifications are also those of the fmt library. One can add characters of its own, so its
// origin counts too.
Text format_field(Heap& heap, const Value& value, std::string_view spec, Origin of_spec = kTemplate) {
  if (spec.empty()) return str(heap, value);
  constexpr size_t kMostDigits = 3;  // Of a width or a precision.
  size_t digits = 0;
  for (const char byte : spec) {
    digits = byte >= '0' && byte <= '9' ? digits + 1 : 0;
    if (digits > kMostDigits || byte == '{')
      throw Error("the format \"{}\" is not supported", printable(spec));
  }
  const std::string pattern = fmt::format("{{:{}}}", spec);
  try {
    const auto format = [&](const auto& argument, Origin origin) {
      return Text(heap, valid_utf8(fmt::format(fmt::runtime(pattern), argument)), std::max(origin, of_spec));
    };
    if (!value.is_number()) return format(value.view(), value.text().origin());
    const bool is_whole = value.is_integral() && std::string_view("eEfFgG").find(spec.back()) == kNowhere;
    return is_whole ? format(value.integer(), kTemplate) : format(value.real(), kTemplate);
  } catch (const Error&) {
    throw;
  } catch (const std::runtime_error&) {
    throw Error("the format \"{}\" does not suit a {}", printable(spec), value.type_name());
  }
}

// `flags` is what stands between the percent sign and the letter.
Text format_conversion(Heap& heap, Value value, std::string_view flags, char letter) {
  const bool left = flags.starts_with('-');
  flags.remove_prefix(left ? 1 : 0);
  if (letter == 's' || letter == 'r') {
    const Text text = letter == 's' ? str(heap, value) : repr(heap, value);
    return format_field(heap, text, flags.empty() ? "" : fmt::format("{}{}", left ? '<' : '>', flags));
  }
  if (!value.is_number()) value.reject("a number");
  if (letter == 'i') letter = 'd';
  if (letter == 'd' && value.is(Kind::real) && std::abs(value.real()) < 0x1p63)
    value = static_cast<int64_t>(value.real());
  return format_field(heap, value, fmt::format("{}{}{}", left ? "<" : "", flags, letter));
}

}  // namespace

Text str(Heap& heap, const Value& value) {
  return value.is(Kind::string) ? value.text() : value.is_defined() ? repr(heap, value) : Text();
}

Text to_json(Heap& heap, const Value& value, const JsonStyle& style) {
  JsonPrinter printer(heap, style);
  printer.print(value);
  return printer.out;
}

Text format_percent(Heap& heap, Text pattern, const Value& values) {
  const Items items = values.is(Kind::tuple) ? values.items() : Items(heap, {values});
  size_t used = 0;
  Text out;
  for (size_t at = 0; (at = find(heap, pattern.view(), "%")) != kNowhere;) {
    out.append(heap, pattern.part(0, at));
    pattern = pattern.part(at + 1);
    std::optional<Value> value;
    if (const size_t end = pattern.view().starts_with('(') ? pattern.view().find(')') : kNowhere;
        end != kNowhere) {
      const Value* named = values.dict().find(heap, pattern.part(1, end - 1));
      if (named == nullptr) Value::undefined(pattern.part(1, end - 1)).reject("a value");
      value = *named;
      pattern = pattern.part(end + 1);
    }
    const size_t letter = pattern.view().find_first_not_of("0123456789.+- #");
    if (letter == kNowhere || std::string_view("%srdifFeEgGxXo").find(pattern.view()[letter]) == kNowhere)
      throw Error("the format \"%{}\" is not supported", printable(pattern.view(), 8));
    if (pattern.view()[letter] == '%') {
      out.append(heap, pattern.part(letter, 1));
    } else {
      if (!value && used == items.size()) throw Error("a format has too few arguments");
      out.append(heap, format_conversion(heap, value ? *value : items[used++],
                                         pattern.view().substr(0, letter), pattern.view()[letter]));
    }
    pattern = pattern.part(letter + 1);
  }
  if (used < items.size() && !values.is(Kind::dict)) throw Error("a format has too many arguments");
  out.append(heap, pattern);
  return out;
}

Text format_braces(Heap& heap, Text pattern, std::span<const Value> positional,
                   std::span<const Dict::Entry> named) {
  size_t next = 0;
  const auto argument = [&](std::string_view name) {
    heap.spend(1 + named.size());
    for (const Dict::Entry& entry : named) {
      if (entry.key.view() == name) return entry.value;
    }
    size_t index = name.empty() ? next++ : kNowhere;
    if (std::from_chars(name.begin(), name.end(), index).ptr != name.end() || index >= positional.size())
      throw Error("a format has no argument for \"{{{}}}\"", printable(name));
    return positional[index];
  };
  heap.spend(pattern.size());
  Text out;
  for (size_t at = 0; (at = pattern.view().find_first_of("{}")) != kNowhere;) {
    const std::string_view rest = pattern.view().substr(at);
    if (rest.starts_with("{{") || rest.starts_with("}}")) {
      out.append(heap, pattern.part(0, at + 1));
      pattern = pattern.part(at + 2);
      continue;
    }
    const size_t end = rest.find('}');
    if (end == 0 || end == kNowhere) throw Error("a format has a single brace");
    std::string_view name = rest.substr(1, end - 1);
    const size_t colon = name.find(':');
    const std::string_view spec = colon == kNowhere ? "" : name.substr(colon + 1);
    name = name.substr(0, colon);
    const Value value =
        name.ends_with("!r") ? repr(heap, argument(name.substr(0, name.size() - 2))) : argument(name);
    out.append(heap, pattern.part(0, at));
    out.append(heap, format_field(heap, value, spec, pattern.part(at, end).origin()));
    pattern = pattern.part(at + end + 1);
  }
  out.append(heap, pattern);
  return out;
}

}  // namespace strata::jinja
