#include "engine/text/jinja/operators.h"

#include <cmath>
#include <optional>
#include <utility>

#include "engine/base/error.h"
#include "engine/base/strings.h"
#include "engine/text/jinja/builtins.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/strings.h"

namespace strata::jinja {
namespace {

bool is_list_or_tuple(const Value& value) { return value.is(Kind::list) || value.is(Kind::tuple); }

[[noreturn]] void mismatch(std::string_view verb, const Value& left, const Value& right) {
  if (!left.is_defined()) left.reject("a value");
  if (!right.is_defined()) right.reject("a value");
  throw Error("cannot {} {} and {}", verb, left.type_name(), right.type_name());
}

int64_t integer_arithmetic(Operator op, int64_t left, int64_t right) {
  int64_t result = 1;
  bool overflows = false;
  if (op == Operator::add) {
    overflows = __builtin_add_overflow(left, right, &result);
  } else if (op == Operator::subtract) {
    overflows = __builtin_sub_overflow(left, right, &result);
  } else if (op == Operator::multiply) {
    overflows = __builtin_mul_overflow(left, right, &result);
  } else if (op == Operator::power) {
    for (; right > 0 && !overflows; right /= 2) {
      overflows = (right % 2 == 1 && __builtin_mul_overflow(result, left, &result)) ||
                  (right > 1 && __builtin_mul_overflow(left, left, &left));
    }
  } else if (right == -1) {
    return op == Operator::modulo ? 0 : integer_arithmetic(Operator::subtract, 0, left);
  } else {
    const bool rounds_up = left % right != 0 && (left < 0) != (right < 0);  // Python rounds down.
    result =
        op == Operator::modulo ? left % right + (rounds_up ? right : 0) : left / right - (rounds_up ? 1 : 0);
  }
  if (overflows) throw Error("an integer does not fit in 64 bits");
  return result;
}

Value arithmetic(Operator op, const Value& left, const Value& right) {
  if (!left.is_number() || !right.is_number())
    mismatch(op == Operator::add ? "add" : "compute with", left, right);
  const double x = left.real();
  const double y = right.real();
  const bool divides = op == Operator::divide || op == Operator::floor_divide || op == Operator::modulo;
  if (divides ? y == 0 : op == Operator::power && x == 0 && y < 0) throw Error("division by zero");
  if (left.is_integral() && right.is_integral() && op != Operator::divide &&
      (op != Operator::power || y >= 0))
    return integer_arithmetic(op, left.integer(), right.integer());

  if (op == Operator::add) return x + y;
  if (op == Operator::subtract) return x - y;
  if (op == Operator::multiply) return x * y;
  if (op == Operator::divide) return x / y;
  if (op == Operator::power) return std::pow(x, y);
  double rest = std::fmod(x, y);
  if (rest != 0 && (rest < 0) != (y < 0)) rest += y;
  return op == Operator::modulo ? rest : std::round((x - rest) / y);
}

Value add(Heap& heap, const Value& left, const Value& right) {
  if (left.is(Kind::string) && right.is(Kind::string)) {
    const bool safe = left.is_safe() || right.is_safe();
    Text sum = safe ? escape_html(heap, left) : left.text();
    sum.append(heap, safe ? escape_html(heap, right) : right.text());
    return safe ? Value::safe(sum) : sum;
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) return arithmetic(Operator::add, left, right);
  Items sum = left.items();
  for (const Value item : right.items()) sum.push(heap, item);
  return {sum, left.kind()};
}

Value multiply(Heap& heap, const Value& left, const Value& right) {
  if (left.is_integral() && !right.is_number()) return multiply(heap, right, left);
  if (!left.is(Kind::string) && !is_list_or_tuple(left)) return arithmetic(Operator::multiply, left, right);
  Value product = left.is(Kind::string) ? Value(Text()) : Value(Items(), left.kind());
  for (int64_t times = right.integer(); times > 0 && left.truth(); --times)
    product = add(heap, product, left);
  return product;
}

bool contains(Heap& heap, const Value& container, const Value& item) {
  if (container.is(Kind::string)) return find(heap, container.view(), item.view()) != kNowhere;
  if (container.is(Kind::dict)) return container.dict().find(heap, item) != nullptr;
  for (const Value candidate : iterate(heap, container)) {
    if (equal(heap, candidate, item)) return true;
  }
  return false;
}

// The first index at which two sequences differ, or at which one ends.
size_t first_difference(Heap& heap, const Items& left, const Items& right) {
  const Heap::Level level(heap);
  size_t at = 0;
  while (at < left.size() && at < right.size() && equal(heap, left[at], right[at])) ++at;
  return at;
}

bool equal_dicts(Heap& heap, const Dict& left, const Dict& right) {
  const Heap::Level level(heap);
  return left.entries().size() == right.entries().size() &&
         std::ranges::all_of(left.entries(), [&](const Dict::Entry& entry) {
           const Value* other = right.find(heap, entry.key);
           return other != nullptr && equal(heap, entry.value, *other);
         });
}

std::optional<Value> loop_attribute(const Loop& loop, std::string_view name) {
  const size_t left = loop.items.size() - loop.index;
  if (name == "index0") return loop.index;
  if (name == "index") return loop.index + 1;
  if (name == "first") return loop.index == 0;
  if (name == "last") return left == 1;
  if (name == "previtem" && loop.index > 0) return loop.items[loop.index - 1];
  if (name == "nextitem" && left > 1) return loop.items[loop.index + 1];
  if (name == "length") return loop.items.size();
  if (name == "revindex") return left;
  if (name == "revindex0") return left - 1;
  if (name == "depth") return 1;
  if (name == "depth0") return 0;
  return std::nullopt;
}

std::optional<Value> item_of(Heap& heap, const Value& owner, const Value& key) {
  if (owner.is(Kind::dict) || owner.is(Kind::name_space)) {
    const Value* found = key.is(Kind::list) || key.is(Kind::dict) ? nullptr : owner.dict().find(heap, key);
    return found == nullptr ? std::nullopt : std::optional(*found);
  }
  if (!owner.is_defined()) owner.reject("something to look into");
  if (owner.is(Kind::loop) && key.is(Kind::string)) return loop_attribute(owner.loop(), key.view());
  if (!key.is_integral()) return std::nullopt;
  const int64_t index = key.integer();
  if (owner.is(Kind::string)) {
    const size_t at = offset_of(heap, owner.view(), index);
    if (at == owner.view().size() ||
        (index < 0 && at == offset_of(heap, owner.view(), index + 1) && index != -1))
      return std::nullopt;
    return first_character(owner.text().part(at));
  }
  if (!owner.has_items() || owner.is(Kind::view)) return std::nullopt;
  const auto size = static_cast<int64_t>(owner.items().size());
  if (index < -size || index >= size) return std::nullopt;
  return owner.items()[index < 0 ? index + size : index];
}

std::optional<Value> method_of(Heap& heap, const Value& owner, const Value& name) {
  const Builtin* method = name.is(Kind::string) ? find_method(owner.kind(), name.view()) : nullptr;
  if (method == nullptr) return std::nullopt;
  return heap.make(Function{method, owner});
}

Items slice_items(Heap& heap, const Items& items, const Value& start, const Value& stop, int64_t step) {
  const auto size = static_cast<int64_t>(items.size());
  const int64_t least = step > 0 ? 0 : -1;
  const auto place = [&](const Value& given, int64_t otherwise) {
    if (given.is(Kind::none)) return otherwise;
    return std::clamp(given.integer() + (given.integer() < 0 ? size : 0), least, size + least);
  };
  const int64_t first = place(start, step > 0 ? 0 : size - 1);
  const int64_t end = place(stop, step > 0 ? size : -1);
  if (step == 1) return items.part(first, std::max<int64_t>(end - first, 0));
  Items chosen;
  step = std::clamp(step, -size - 1, size + 1);
  for (int64_t at = first; step > 0 ? at < end : at > end; at += step) chosen.push(heap, items[at]);
  return chosen;
}

}  // namespace

Value apply(Heap& heap, Operator op, const Value& left, const Value& right) {
  switch (op) {
    case Operator::add:
      return add(heap, left, right);
    case Operator::multiply:
      return multiply(heap, left, right);
    case Operator::modulo:
      return left.is(Kind::string) ? format_percent(heap, left.text(), right) : arithmetic(op, left, right);
    case Operator::join:
      return add(heap, str(heap, left), str(heap, right));
    case Operator::equal:
    case Operator::unequal:
      return equal(heap, left, right) == (op == Operator::equal);
    case Operator::less:
    case Operator::at_most:
      return less(heap, left, right) || (op == Operator::at_most && equal(heap, left, right));
    case Operator::greater:
    case Operator::at_least:
      return less(heap, right, left) || (op == Operator::at_least && equal(heap, left, right));
    case Operator::in:
    case Operator::not_in:
      return contains(heap, right, left) == (op == Operator::in);
    default:
      return arithmetic(op, left, right);
  }
}

bool equal(Heap& heap, const Value& left, const Value& right) {
  heap.spend(1);
  if (left.is(Kind::string) && right.is(Kind::string)) {
    if (left.view().size() != right.view().size()) return false;
    heap.spend(left.view().size() / 16);
    return left.view() == right.view();
  }
  if (left.is_integral() && right.is_integral()) return left.integer() == right.integer();
  if (left.is_number() && right.is_number()) return left.real() == right.real();
  if (left.kind() != right.kind()) return false;
  if (left.has_items()) {
    const size_t size = left.items().size();
    return size == right.items().size() && first_difference(heap, left.items(), right.items()) == size;
  }
  if (left.is(Kind::dict)) return equal_dicts(heap, left.dict(), right.dict());
  if (left.is(Kind::name_space)) return &left.dict() == &right.dict();
  if (left.is(Kind::macro)) return &left.macro() == &right.macro();
  return left.kind() <= Kind::none;
}

bool less(Heap& heap, const Value& left, const Value& right) {
  const Heap::Level level(heap);
  if (left.is_integral() && right.is_integral()) return left.integer() < right.integer();
  if (left.is_number() && right.is_number()) return left.real() < right.real();
  if (left.is(Kind::string) && right.is(Kind::string)) {
    heap.spend_on_text(std::min(left.view().size(), right.view().size()));
    return left.view() < right.view();
  }
  if (!is_list_or_tuple(left) || left.kind() != right.kind()) mismatch("order", left, right);
  const size_t at = first_difference(heap, left.items(), right.items());
  if (at == right.items().size()) return false;
  return at == left.items().size() || less(heap, left.items()[at], right.items()[at]);
}

size_t length(Heap& heap, const Value& value) {
  if (value.is(Kind::string)) return count_characters(heap, value.view());
  if (value.is(Kind::dict)) return value.dict().entries().size();
  if (value.is(Kind::loop)) return value.loop().items.size();
  if (value.is_defined() && !value.has_items()) value.reject("something with a length");
  return value.is_defined() ? value.items().size() : 0;
}

Items iterate(Heap& heap, const Value& value) {
  if (value.has_items()) return value.items();
  if (value.is(Kind::generator)) return std::exchange(value.unread(), {});
  Items items;
  if (value.is(Kind::dict)) {
    for (const Dict::Entry& entry : value.dict().entries()) items.push(heap, entry.key);
  } else if (value.is(Kind::string)) {
    for (Text rest = value.text(); !rest.empty(); rest = rest.part(first_character(rest).size()))
      items.push(heap, first_character(rest));
  } else if (value.is_defined()) {
    value.reject("something to loop over");
  }
  return items;
}

Items reversed(Heap& heap, const Items& items) {
  return slice_items(heap, items, Value::none(), Value::none(), -1);
}

Items pairs(Heap& heap, const Dict& dict) {
  Items items;
  for (const auto& [key, value] : dict.entries()) items.push(heap, {Items(heap, {key, value}), Kind::tuple});
  return items;
}

Value attribute(Heap& heap, const Value& owner, const Value& name, bool may_be_method) {
  if (const std::optional<Value> method = may_be_method ? method_of(heap, owner, name) : std::nullopt)
    return *method;
  return item_of(heap, owner, name).value_or(Value::undefined(name.text()));
}

Value subscript(Heap& heap, const Value& owner, const Value& key) {
  if (const std::optional<Value> item = item_of(heap, owner, key)) return *item;
  return method_of(heap, owner, key).value_or(Value::undefined(key.is(Kind::string) ? key.text() : Text()));
}

Value slice(Heap& heap, const Value& owner, const Value& start, const Value& stop, const Value& step) {
  const int64_t stride = step.is(Kind::none) ? 1 : step.integer();
  if (stride == 0) throw Error("the step of a slice cannot be zero");
  if (owner.is(Kind::view)) owner.reject("a list");
  if (!owner.is(Kind::string)) return {slice_items(heap, owner.items(), start, stop, stride), owner.kind()};
  if (stride != 1) return join(heap, {}, slice_items(heap, iterate(heap, owner), start, stop, stride));
  const size_t first = start.is(Kind::none) ? 0 : offset_of(heap, owner.view(), start.integer());
  const size_t end = stop.is(Kind::none) ? kNowhere : offset_of(heap, owner.view(), stop.integer());
  return owner.text().part(0, end).part(first);
}

}  // namespace strata::jinja
