// What may follow `|`. All are Jinja's own but `tojson`, which is that of transformers.
#include <charconv>
#include <cmath>
#include <string>
#include <vector>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/strings.h"

namespace strata::jinja {
namespace {

// Numbers

template <class Number, class... Base>
std::optional<Number> read_number(Heap& heap, std::string_view text, Base... base) {
  heap.spend(text.size());
  text = strip(heap, text);
  if (text.starts_with('+')) text.remove_prefix(1);
  Number number{};
  const auto [end, error] = std::from_chars(text.begin(), text.end(), number, base...);
  return error == std::errc() && end == text.end() ? std::optional(number) : std::nullopt;
}

std::optional<double> as_real(Heap& heap, const Value& value) {
  if (value.is(Kind::string)) return read_number<double>(heap, value.view());
  return value.is_number() || !value.is_defined() ? std::optional(value.real()) : std::nullopt;
}

Value to_float(const Call& call) {
  const std::optional<double> real = as_real(call.heap, call.self);
  return real ? *real : call.value_or(0, 0.0);
}

Value to_int(const Call& call) {
  if (call.self.is_integral()) return call.self.integer();
  if (const int64_t base = call.value_or(1, 10).integer();
      call.self.is(Kind::string) && base >= 2 && base <= 36) {
    if (const auto whole = read_number<int64_t>(call.heap, call.self.view(), static_cast<int>(base)))
      return *whole;
  }
  const std::optional<double> real = as_real(call.heap, call.self);
  if (!real || !std::isfinite(*real)) return call.value_or(0, 0);
  if (std::abs(*real) >= 0x1p63) throw Error("an integer does not fit in 64 bits");
  return static_cast<int64_t>(*real);
}

Value absolute(const Call& call) {
  if (call.self.is(Kind::real)) return std::abs(call.self.real());
  return apply(call.heap, Operator::multiply, call.self.integer(), call.self.integer() < 0 ? -1 : 1);
}

Value rounded(const Call& call) {
  constexpr int64_t kMostDigits = 30;
  const int64_t digits = std::clamp(call.value_or(0, 0).integer(), -kMostDigits, kMostDigits);
  const std::string_view method = call.optional_text(1).value_or("common");
  const double scale = std::pow(10.0, digits);
  const double number = call.self.real();
  if (method == "ceil") return std::ceil(number * scale) / scale;
  if (method == "floor") return std::floor(number * scale) / scale;
  if (method != "common") throw Error("the method of round must be common, ceil or floor");
  if (digits < 0) throw Error("round does not support a negative precision");
  if (call.self.is_integral()) return call.self.integer();
  return read_number<double>(call.heap, fmt::format("{:.{}f}", number, digits)).value_or(number);
}

// Strings

Text text_of(const Call& call) { return str(call.heap, call.self); }

// A string that was safe stays so.
Value like_self(const Call& call, const Text& text) { return call.self.is_safe() ? Value::safe(text) : text; }

template <Case kCase>
Value recased(const Call& call) {
  return like_self(call, change_case(call.heap, text_of(call), kCase));
}

Value escape(const Call& call) { return Value::safe(escape_html(call.heap, like_self(call, text_of(call)))); }

Value trim(const Call& call) {
  return like_self(call, strip(call.heap, text_of(call), Side::both, call.optional_text(0)));
}

Value replaced(const Call& call) {
  return replace(call.heap, text_of(call), str(call.heap, call[0]).view(), str(call.heap, call[1]),
                 call[2].is(Kind::none) ? -1 : call[2].integer());
}

// An indentation is given as a string or as a number of spaces.
Text indentation(Heap& heap, const Value& width) {
  return (width.is(Kind::string) ? width : apply(heap, Operator::multiply, Text(heap, " "), width)).text();
}

Value indent(const Call& call) {
  const Text spaces = indentation(call.heap, call.value_or(0, 4));
  Text whole = call.self.text();
  whole.append(call.heap, "\n");
  const Items lines = split_lines(call.heap, whole, /*keep_ends=*/false);
  Text out;
  for (size_t index = 0; index < lines.size(); ++index) {
    if (index > 0) out.append(call.heap, "\n");
    if (index == 0 ? call[1].truth() : call[2].truth() || lines[index].truth()) out.append(call.heap, spaces);
    out.append(call.heap, lines[index].text());
  }
  return like_self(call, out);
}

Value format(const Call& call) {
  if (!call.arguments.named.empty())
    return format_percent(call.heap, text_of(call), find_global("dict")->run(call));
  Items values;
  for (const Value& value : call.arguments.positional) values.push(call.heap, value);
  return format_percent(call.heap, text_of(call), {values, Kind::tuple});
}

Value tojson(const Call& call) {
  JsonStyle style{.ascii = call[0].truth(), .sorted = call[3].truth()};
  if (!call[1].is(Kind::none)) style.indent = indentation(call.heap, call[1]);
  if (call[2].is(Kind::none)) {
    style.comma = Text(call.heap, style.indent ? "," : ", ");
    style.colon = Text(call.heap, ": ");
  } else {
    const Items separators = iterate(call.heap, call[2]);
    if (separators.size() != 2) call[2].reject("two separators");
    style.comma = separators[0].text();
    style.colon = separators[1].text();
  }
  return to_json(call.heap, call.self, style);
}

// Templates that are written for other engines name it, behind a test for arguments that come as a string.
Value from_json_text(const Call& /*call*/) { throw Error("transformers has no filter \"from_json\""); }

// Sequences

Items items_of(const Call& call) {
  const Items items = iterate(call.heap, call.self);
  call.heap.spend(items.size());
  return items;
}

// What a path such as "function.name" or 0 leads to. None leads to the item itself.
Value follow(Heap& heap, Value item, const Value& path, const Value& fallback = Value::none()) {
  const auto step = [&](const Value& key) {
    item = subscript(heap, item, key);
    if (!item.is_defined() && !fallback.is(Kind::none)) item = fallback;
  };
  if (path.is(Kind::string)) {
    for (size_t at = 0; at <= path.view().size();) {
      const Text name = path.text().part(at, path.view().substr(at).find('.'));
      const std::optional<int64_t> index = read_number<int64_t>(heap, name.view());
      step(index ? Value(*index) : name);
      at += name.size() + 1;
    }
  } else if (!path.is(Kind::none)) {
    step(path);
  }
  return item;
}

// Each item with the key that it is compared by.
std::vector<Dict::Entry> keyed(Heap& heap, const Items& items, const Value& path,
                               const Value& case_sensitive) {
  std::vector<Dict::Entry> entries;
  for (const Value item : items) {
    const Value key = follow(heap, item, path);
    const bool folds = key.is(Kind::string) && !case_sensitive.truth();
    entries.push_back({folds ? change_case(heap, key.text(), Case::lower) : key, item});
  }
  return entries;
}

Items sorted(Heap& heap, std::vector<Dict::Entry> entries, bool reverse) {
  std::ranges::stable_sort(entries, [&](const Dict::Entry& a, const Dict::Entry& b) {
    return !equal(heap, a.key, b.key) && (reverse ? less(heap, b.key, a.key) : less(heap, a.key, b.key));
  });
  Items items;
  for (const Dict::Entry& entry : entries) items.push(heap, entry.value);
  return items;
}

Value sort(const Call& call) {
  if (!call[2].is(Kind::string))
    return sorted(call.heap, keyed(call.heap, items_of(call), call[2], call[1]), call[0].truth());
  Items items = items_of(call);
  for (const Value path : reversed(call.heap, split(call.heap, call[2].text(), ",", -1, Side::left)))
    items = sorted(call.heap, keyed(call.heap, items, path, call[1]), call[0].truth());
  return items;
}

Value dictsort(const Call& call) {
  const std::string_view by = call.optional_text(1).value_or("key");
  if (by != "key" && by != "value") throw Error("dictsort sorts by key or by value");
  return sorted(call.heap, keyed(call.heap, pairs(call.heap, call.self.dict()), by == "key" ? 0 : 1, call[0]),
                call[2].truth());
}

Value unique(const Call& call) {
  Dict* seen = Dict::make(call.heap);
  Items items;
  for (const auto& [key, item] : keyed(call.heap, items_of(call), call[1], call[0])) {
    if (seen->find(call.heap, key) == nullptr) items.push(call.heap, item);
    seen->set(call.heap, key, true);
  }
  return Value::generator(call.heap, items);
}

template <Operator kBetter>
Value extreme(const Call& call) {
  std::optional<Dict::Entry> best;
  for (const Dict::Entry& entry : keyed(call.heap, items_of(call), call[1], call[0])) {
    if (!best || apply(call.heap, kBetter, entry.key, best->key).truth()) best = entry;
  }
  return best ? best->value : Value();
}

Value sum(const Call& call) {
  Value total = call.value_or(1, 0);
  for (const Value item : items_of(call))
    total = apply(call.heap, Operator::add, total, follow(call.heap, item, call[0]));
  return total;
}

Value joined(const Call& call) {
  Items texts;
  for (const Value item : items_of(call))
    texts.push(call.heap, str(call.heap, follow(call.heap, item, call[1])));
  return join(call.heap, str(call.heap, call.value_or(0, Text())), texts);
}

Value first(const Call& call) {
  if (call.self.is(Kind::string)) return subscript(call.heap, call.self, 0);
  const Items items = iterate(call.heap, call.self);
  if (call.self.is(Kind::generator)) call.self.unread() = items.part(1, items.size());
  return items.empty() ? Value() : items[0];
}

Value last(const Call& call) {
  if (call.self.is(Kind::generator)) call.self.reject("a list");
  return subscript(call.heap, call.self.is(Kind::string) ? call.self : iterate(call.heap, call.self), -1);
}

Value reverse(const Call& call) {
  const Items backwards = reversed(call.heap, items_of(call));
  if (call.self.is(Kind::string)) return join(call.heap, {}, backwards);
  return call.self.is(Kind::generator) ? backwards : Value::generator(call.heap, backwards);
}

Value items(const Call& call) {
  if (call.self.is(Kind::name_space)) call.self.reject("a dict");
  return Value::generator(call.heap, call.self.is_defined() ? pairs(call.heap, call.self.dict()) : Items());
}

Value map(const Call& call) {
  const auto& [positional, named] = call.arguments;
  Items mapped;
  if (!call.self.truth()) return Value::generator(call.heap, mapped);
  if (positional.empty()) {
    constexpr Builtin kByAttribute = {
        "map",
        [](const Call& one) { return follow(one.heap, one.self, one[0], one[1]); },
        {"attribute", "default"},
        1};
    for (const Value item : items_of(call))
      mapped.push(call.heap, kByAttribute(call.heap, item, call.arguments));
  } else {
    const Builtin& filter = filter_named(positional[0].view());
    for (const Value item : items_of(call))
      mapped.push(call.heap, filter(call.heap, item, {positional.subspan(1), named}));
  }
  return Value::generator(call.heap, mapped);
}

template <bool kWanted, bool kByAttribute>
Value select(const Call& call) {
  Items chosen;
  if (!call.self.truth()) return Value::generator(call.heap, chosen);
  std::span<const Value> rest = call.arguments.positional;
  if (kByAttribute && rest.empty()) throw Error("the name of the attribute is missing");
  const Value path = kByAttribute ? rest[0] : Value::none();
  rest = rest.subspan(kByAttribute ? 1 : 0);
  const Builtin* test = rest.empty() ? nullptr : &test_named(rest[0].view());
  for (const Value item : items_of(call)) {
    Value verdict = follow(call.heap, item, path);
    if (test != nullptr) verdict = (*test)(call.heap, verdict, {rest.subspan(1), call.arguments.named});
    if (verdict.truth() == kWanted) chosen.push(call.heap, item);
  }
  return Value::generator(call.heap, chosen);
}

Value or_default(const Call& call) {
  return (call[1].truth() ? call.self.truth() : call.self.is_defined()) ? call.self
                                                                        : call.value_or(0, Text());
}

Value count(const Call& call) { return length(call.heap, call.self); }

constexpr Builtin kFilters[] = {
    {"abs", absolute},
    {"capitalize", recased<Case::capitalized>},
    {"count", count},
    {"d", or_default, {"default_value", "boolean"}},
    {"default", or_default, {"default_value", "boolean"}},
    {"dictsort", dictsort, {"case_sensitive", "by", "reverse"}},
    {"e", escape},
    {"escape", escape},
    {"first", first},
    {"float", to_float, {"default"}},
    {"format", format, {kAnyArguments}},
    {"from_json", from_json_text},
    {"indent", indent, {"width", "first", "blank"}},
    {"int", to_int, {"default", "base"}},
    {"items", items},
    {"join", joined, {"d", "attribute"}},
    {"last", last},
    {"length", count},
    {"list", [](const Call& call) -> Value { return iterate(call.heap, call.self); }},
    {"lower", recased<Case::lower>},
    {"map", map, {kAnyArguments}},
    {"max", extreme<Operator::greater>, {"case_sensitive", "attribute"}},
    {"min", extreme<Operator::less>, {"case_sensitive", "attribute"}},
    {"reject", select<false, false>, {kAnyArguments}},
    {"rejectattr", select<false, true>, {kAnyArguments}},
    {"replace", replaced, {"old", "new", "count"}, 2},
    {"reverse", reverse},
    {"round", rounded, {"precision", "method"}},
    {"safe", [](const Call& call) { return Value::safe(text_of(call)); }},
    {"select", select<true, false>, {kAnyArguments}},
    {"selectattr", select<true, true>, {kAnyArguments}},
    {"sort", sort, {"reverse", "case_sensitive", "attribute"}},
    {"string", [](const Call& call) { return like_self(call, text_of(call)); }},
    {"sum", sum, {"attribute", "start"}},
    {"title", recased<Case::jinja_title>},
    {"tojson", tojson, {"ensure_ascii", "indent", "separators", "sort_keys"}},
    {"trim", trim, {"chars"}},
    {"unique", unique, {"case_sensitive", "attribute"}},
    {"upper", recased<Case::upper>},
};

}  // namespace

const Builtin& filter_named(std::string_view name) {
  const Builtin* filter = find_in(kFilters, name);
  if (filter == nullptr) throw Error("the filter \"{}\" is not supported", printable(name));
  return *filter;
}

}  // namespace strata::jinja
