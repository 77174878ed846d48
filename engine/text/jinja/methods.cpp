// The methods of Python's strings, lists and dicts, and of Jinja's `loop`.
#include <utf8proc.h>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/strings.h"

namespace strata::jinja {
namespace {

template <Side kSide>
Value strip_side(const Call& call) {
  return strip(call.heap, call.self.text(), kSide, call.optional_text(0));
}

template <Side kSide>
Value split_from(const Call& call) {
  return split(call.heap, call.self.text(), call.optional_text(0), call.value_or(1, -1).integer(), kSide);
}

template <Case kCase>
Value in_case(const Call& call) {
  return change_case(call.heap, call.self.text(), kCase);
}

// The part of the string between the second and the third argument.
std::string_view searched(const Call& call) {
  return slice(call.heap, call.self, call[1], call[2], Value::none()).view();
}

bool has_affix(Heap& heap, std::string_view text, std::string_view affix, Side side) {
  heap.spend_on_text(affix.size());
  return side == Side::left ? text.starts_with(affix) : text.ends_with(affix);
}

template <Side kSide>
Value has_any_affix(const Call& call) {
  const std::string_view text = searched(call);
  if (!call[0].is(Kind::tuple)) return has_affix(call.heap, text, call[0].view(), kSide);
  for (const Value affix : call[0].items()) {
    if (has_affix(call.heap, text, affix.view(), kSide)) return true;
  }
  return false;
}

template <Side kSide>
Value remove_affix(const Call& call) {
  const Text text = call.self.text();
  const size_t size = has_affix(call.heap, text.view(), call[0].view(), kSide) ? call[0].view().size() : 0;
  return text.part(kSide == Side::left ? size : 0, text.size() - size);
}

template <Side kSide, bool kMustBeThere>
Value find_from(const Call& call) {
  const std::string_view text = searched(call);
  const size_t at = (kSide == Side::left ? find : find_last)(call.heap, text, call[0].view());
  if (at == kNowhere && kMustBeThere) throw Error("the substring was not found");
  if (at == kNowhere) return -1;
  const size_t start = call[1].is(Kind::none) ? 0 : offset_of(call.heap, call.self.view(), call[1].integer());
  return count_characters(call.heap, call.self.view().substr(0, start + at));
}

template <Side kSide>
Value partition(const Call& call) {
  const Items parts = split(call.heap, call.self.text(), call[0].view(), 1, kSide);
  if (parts.size() == 2) {
    const Text separator = call.self.text().part(parts[0].view().size(), call[0].view().size());
    return {Items(call.heap, {parts[0], separator, parts[1]}), Kind::tuple};
  }
  const Value empty = Text();
  return {Items(call.heap,
                {kSide == Side::left ? call.self : empty, empty, kSide == Side::left ? empty : call.self}),
          Kind::tuple};
}

Value count_substrings(const Call& call) {
  if (call[0].view().empty()) return length(call.heap, call.self) + 1;
  return split(call.heap, call.self.text(), call[0].view(), -1, Side::left).size() - 1;
}

bool is_letter(char32_t code) {
  const utf8proc_category_t category = utf8proc_category(static_cast<int32_t>(code));
  return category >= UTF8PROC_CATEGORY_LU && category <= UTF8PROC_CATEGORY_LO;
}

bool is_decimal(char32_t code) {
  return utf8proc_category(static_cast<int32_t>(code)) == UTF8PROC_CATEGORY_ND;
}

template <auto... kTests>
Value consists_of(const Call& call) {
  for (std::string_view rest = call.self.view(); !rest.empty(); call.heap.spend(1)) {
    const Utf8Char next = first_utf8_char(rest);
    if (!(kTests(next.code) || ...)) return false;
    rest.remove_prefix(next.bytes);
  }
  return call.self.truth();
}

constexpr Builtin kStringMethods[] = {
    {"startswith", has_any_affix<Side::left>, {"prefix", "start", "end"}, 1},
    {"endswith", has_any_affix<Side::right>, {"suffix", "start", "end"}, 1},
    {"strip", strip_side<Side::both>, {"chars"}},
    {"lstrip", strip_side<Side::left>, {"chars"}},
    {"rstrip", strip_side<Side::right>, {"chars"}},
    {"split", split_from<Side::left>, {"sep", "maxsplit"}},
    {"rsplit", split_from<Side::right>, {"sep", "maxsplit"}},
    {"splitlines",
     [](const Call& call) -> Value { return split_lines(call.heap, call.self.text(), call[0].truth()); },
     {"keepends"}},
    {"partition", partition<Side::left>, {"sep"}, 1},
    {"rpartition", partition<Side::right>, {"sep"}, 1},
    {"removeprefix", remove_affix<Side::left>, {"prefix"}, 1},
    {"removesuffix", remove_affix<Side::right>, {"suffix"}, 1},
    {"find", find_from<Side::left, false>, {"sub", "start", "end"}, 1},
    {"rfind", find_from<Side::right, false>, {"sub", "start", "end"}, 1},
    {"index", find_from<Side::left, true>, {"sub", "start", "end"}, 1},
    {"rindex", find_from<Side::right, true>, {"sub", "start", "end"}, 1},
    {"count", count_substrings, {"sub"}, 1},
    {"replace",
     [](const Call& call) -> Value {
       return replace(call.heap, call.self.text(), call[0].view(), call[1].text(),
                      call.value_or(2, -1).integer());
     },
     {"old", "new", "count"},
     2},
    {"join",
     [](const Call& call) -> Value { return join(call.heap, call.self.text(), iterate(call.heap, call[0])); },
     {"iterable"},
     1},
    {"format",
     [](const Call& call) -> Value {
       return format_braces(call.heap, call.self.text(), call.arguments.positional, call.arguments.named);
     },
     {kAnyArguments}},
    {"lower", in_case<Case::lower>},
    {"upper", in_case<Case::upper>},
    {"capitalize", in_case<Case::capitalized>},
    {"title", in_case<Case::python_title>},
    {"islower", [](const Call& call) { return test_named("lower").run(call); }},
    {"isupper", [](const Call& call) { return test_named("upper").run(call); }},
    {"isspace", consists_of<is_space>},
    {"isalpha", consists_of<is_letter>},
    {"isdigit", consists_of<is_decimal>},
    {"isalnum", consists_of<is_letter, is_decimal>},
};

Value index_of_item(const Call& call) {
  const Items items = call.self.items();
  for (size_t index = 0; index < items.size(); ++index) {
    if (equal(call.heap, items[index], call[0])) return index;
  }
  throw Error("the value is not in the list");
}

Value count_items(const Call& call) {
  size_t count = 0;
  for (const Value item : call.self.items()) count += equal(call.heap, item, call[0]) ? 1 : 0;
  return count;
}

// Nothing can be changed, so a value serves as its own copy.
constexpr Builtin kCopy = {"copy", [](const Call& call) { return call.self; }};

constexpr Builtin kListMethods[] = {
    {"index", index_of_item, {"value"}, 1},
    {"count", count_items, {"value"}, 1},
    kCopy,
};

Value get(const Call& call) {
  const Value* found = call.self.dict().find(call.heap, call[0]);
  return found == nullptr ? call[1] : *found;
}

Value values(const Call& call) {
  Items items;
  for (const Dict::Entry& entry : call.self.dict().entries()) items.push(call.heap, entry.value);
  return {items, Kind::view};
}

constexpr Builtin kDictMethods[] = {
    {"get", get, {"key", "default"}, 1},
    {"items", [](const Call& call) { return Value(pairs(call.heap, call.self.dict()), Kind::view); }},
    {"keys", [](const Call& call) { return Value(iterate(call.heap, call.self), Kind::view); }},
    {"values", values},
    kCopy,
};

Value cycle(const Call& call) {
  const std::span<const Value> choices = call.arguments.positional;
  if (choices.empty()) throw Error("cycle needs an argument");
  return choices[call.self.loop().index % choices.size()];
}

constexpr Builtin kLoopMethods[] = {{"cycle", cycle, {kAnyArguments}}};

}  // namespace

const Builtin* find_method(Kind kind, std::string_view name) {
  if (kind == Kind::string) return find_in(kStringMethods, name);
  if (kind == Kind::dict) return find_in(kDictMethods, name);
  if (kind == Kind::list || kind == Kind::tuple) return find_in(kListMethods, name);
  return kind == Kind::loop ? find_in(kLoopMethods, name) : nullptr;
}

bool is_method(std::string_view name) {
  return std::ranges::any_of(std::array{Kind::string, Kind::dict, Kind::list, Kind::loop},
                             [&](Kind kind) { return find_method(kind, name) != nullptr; });
}

bool is_unreachable_method(std::string_view name) {
  constexpr std::string_view kNames[] = {"append", "clear",   "extend",     "insert", "pop",    "popitem",
                                         "remove", "reverse", "setdefault", "sort",   "update", "strftime"};
  return std::ranges::count(kNames, name) != 0;
}

}  // namespace strata::jinja
