#include "engine/text/jinja/strings.h"

#include <utf8proc.h>

#include <cstring>
#include <string>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/jinja/operators.h"

namespace strata::jinja {
namespace {

bool continues_character(char byte) { return (byte & 0xC0) == 0x80; }

// The first or the last character.
std::string_view character_at(std::string_view text, Side side) {
  if (side == Side::left) return text.substr(0, first_utf8_char(text).bytes);
  size_t at = text.size() - 1;
  while (at > 0 && continues_character(text[at])) --at;
  return text.substr(at);
}

// What is left when the characters that pass the test are dropped from one side.
template <class Test>
std::string_view drop_while(Heap& heap, std::string_view text, Side side, const Test& test) {
  while (!text.empty()) {
    const std::string_view next = character_at(text, side);
    heap.spend(1);
    if (!test(next)) break;
    side == Side::left ? text.remove_prefix(next.size()) : text.remove_suffix(next.size());
  }
  return text;
}

bool is_blank(std::string_view character) { return is_space(first_utf8_char(character).code); }

Text narrowed(const Text& text, std::string_view part) {
  return text.part(part.data() - text.view().data(), part.size());
}

Items split_at_spaces(Heap& heap, const Text& text, int64_t most, Side from) {
  Items words;
  std::string_view rest = text.view();
  for (; !(rest = drop_while(heap, rest, from, is_blank)).empty(); --most) {
    const std::string_view word = rest;
    rest = drop_while(heap, rest, from, [&](std::string_view next) { return most == 0 || !is_blank(next); });
    words.push(heap,
               narrowed(text, word.substr(from == Side::left ? 0 : rest.size(), word.size() - rest.size())));
  }
  return words;
}

Items split_at(Heap& heap, Text text, std::string_view separator, int64_t most, Side from) {
  if (separator.empty()) throw Error("the separator is empty");
  Items parts;
  for (; most != 0; --most) {
    const size_t at = (from == Side::left ? find : find_last)(heap, text.view(), separator);
    if (at == kNowhere) break;
    const Text before = text.part(0, at);
    const Text after = text.part(at + separator.size());
    parts.push(heap, from == Side::left ? before : after);
    text = from == Side::left ? after : before;
  }
  parts.push(heap, text);
  return parts;
}

bool starts_word(Case wanted, std::optional<char32_t> previous) {
  if (!previous) return true;
  if (wanted == Case::jinja_title)
    return is_space(*previous) || std::u32string_view(U"-({[<").find(*previous) != kNowhere;
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(*previous));
  return wanted == Case::python_title && (category < UTF8PROC_CATEGORY_LU || category > UTF8PROC_CATEGORY_LT);
}

}  // namespace

bool is_space(char32_t code) {
  if (code < 0x80) return (code >= '\t' && code <= '\r') || (code >= 0x1C && code <= ' ');
  constexpr std::u32string_view kOthers = U"\x85\xA0\u1680\u2028\u2029\u202F\u205F\u3000";
  return (code >= 0x2000 && code <= 0x200A) || kOthers.find(code) != kNowhere;
}

size_t count_characters(Heap& heap, std::string_view text) {
  heap.spend_on_text(text.size());
  return text.size() - std::ranges::count_if(text, continues_character);
}

size_t offset_of(Heap& heap, std::string_view text, int64_t index) {
  size_t at = index < 0 ? text.size() : 0;
  for (int64_t left = index; left < 0 && at > 0;) left += continues_character(text[--at]) ? 0 : 1;
  for (int64_t left = index; left > 0 && at < text.size(); --left) {
    ++at;
    while (at < text.size() && continues_character(text[at])) ++at;
  }
  heap.spend_on_text(index < 0 ? text.size() - at : at);
  return at;
}

Text first_character(const Text& text) { return text.part(0, first_utf8_char(text.view()).bytes); }

size_t find(Heap& heap, std::string_view text, std::string_view wanted) {
  const auto* found =
      static_cast<const char*>(memmem(text.data(), text.size(), wanted.data(), wanted.size()));
  heap.spend_on_text(found == nullptr ? text.size() : found - text.data() + wanted.size());
  return found == nullptr ? kNowhere : found - text.data();
}

size_t find_last(Heap& heap, std::string_view text, std::string_view wanted) {
  if (wanted.size() > text.size()) return kNowhere;
  for (size_t at = text.size() - wanted.size() + 1; at-- > 0;) {
    heap.spend_on_text(wanted.size());
    if (text.substr(at).starts_with(wanted)) return at;
  }
  return kNowhere;
}

std::string_view strip(Heap& heap, std::string_view text, Side side,
                       std::optional<std::string_view> characters) {
  const auto goes = [&](std::string_view next) {
    return characters ? find(heap, *characters, next) != kNowhere : is_blank(next);
  };
  if (side != Side::right) text = drop_while(heap, text, Side::left, goes);
  return side == Side::left ? text : drop_while(heap, text, Side::right, goes);
}

Text strip(Heap& heap, const Text& text, Side side, std::optional<std::string_view> characters) {
  return text.empty() ? text : narrowed(text, strip(heap, text.view(), side, characters));
}

Items split(Heap& heap, Text text, std::optional<std::string_view> separator, int64_t most, Side from) {
  most = std::max<int64_t>(most, -1);
  const Items parts =
      separator ? split_at(heap, text, *separator, most, from) : split_at_spaces(heap, text, most, from);
  return from == Side::left ? parts : reversed(heap, parts);
}

Items split_lines(Heap& heap, Text text, bool keep_ends) {
  constexpr std::u32string_view kBreaks = U"\n\r\v\f\x1C\x1D\x1E\x85\u2028\u2029";
  Items lines;
  while (!text.empty()) {
    const std::string_view rest = drop_while(heap, text.view(), Side::left, [&](std::string_view next) {
      return kBreaks.find(first_utf8_char(next).code) == kNowhere;
    });
    const size_t line = text.size() - rest.size();
    const size_t end = line + (rest.empty() ? 0 : rest.starts_with("\r\n") ? 2 : first_utf8_char(rest).bytes);
    lines.push(heap, text.part(0, keep_ends ? end : line));
    text = text.part(end);
  }
  return lines;
}

Text join(Heap& heap, const Text& separator, const Items& items) {
  heap.spend(items.size());
  Text joined;
  for (size_t index = 0; index < items.size(); ++index) {
    if (index > 0) joined.append(heap, separator);
    joined.append(heap, items[index].text());
  }
  return joined;
}

Text replace(Heap& heap, const Text& text, std::string_view old, const Text& replacement, int64_t most) {
  Text result;
  Text rest = text;
  for (most = std::max<int64_t>(most, -1); most != 0; --most) {
    const size_t at = find(heap, rest.view(), old);
    if (at == kNowhere) break;
    result.append(heap, rest.part(0, at));
    result.append(heap, replacement);
    rest = rest.part(at + old.size());
    if (!old.empty()) continue;
    if (rest.empty()) break;  // The empty string is found before each character, and at the end.
    result.append(heap, first_character(rest));
    rest = rest.part(first_character(rest).size());
  }
  result.append(heap, rest);
  return result;
}

Text change_case(Heap& heap, const Text& text, Case wanted) {
  heap.spend(text.size());
  Text changed;
  std::optional<char32_t> previous;
  text.for_each_span([&](std::string_view bytes, Origin origin) {
    std::string span;
    while (!bytes.empty()) {
      const Utf8Char next = first_utf8_char(bytes);
      const bool raises = wanted == Case::upper || (wanted != Case::lower && starts_word(wanted, previous));
      if (raises && next.code == U'ß') {  // The one common letter whose capital is two.
        span += wanted == Case::upper || wanted == Case::jinja_title ? "SS" : "Ss";
      } else {
        append_utf8((raises ? utf8proc_toupper : utf8proc_tolower)(static_cast<int32_t>(next.code)), span);
      }
      previous = next.code;
      bytes.remove_prefix(next.bytes);
    }
    changed.append(heap, span, origin);
  });
  return changed;
}

Text escape_html(Heap& heap, const Value& text) {
  constexpr std::pair<std::string_view, std::string_view> kEntities[] = {
      {"&", "&amp;"}, {"<", "&lt;"}, {">", "&gt;"}, {"'", "&#39;"}, {"\"", "&#34;"}};
  Text escaped = text.text();
  if (text.is_safe()) return escaped;
  const Origin origin = escaped.origin();
  for (const auto& [character, entity] : kEntities)
    escaped = replace(heap, escaped, character, Text(heap, entity, origin), -1);
  return escaped;
}

void append_utf8(char32_t code, std::string& out) {
  utf8proc_uint8_t bytes[4];
  out.append(bytes, bytes + utf8proc_encode_char(static_cast<int32_t>(code), bytes));
}

}  // namespace strata::jinja
