// How a builtin is called, and the global functions: Jinja's own and those that transformers adds.
#include "engine/text/jinja/builtins.h"

#include <ctime>
#include <string>

#include "engine/base/strings.h"
#include "engine/text/jinja/operators.h"
#include "engine/text/jinja/printing.h"
#include "engine/text/jinja/template.h"

namespace strata::jinja {
namespace {

constexpr int64_t kLongestRange = 100'000;  // As in Jinja's sandbox.
constexpr size_t kLongestDate = 1024;
constexpr size_t kLongestMessage = 1024;

Value make_range(const Call& call) {
  const bool has_start = call.bound[1] != nullptr;
  const int64_t start = has_start ? call[0].integer() : 0;
  const int64_t step = call.value_or(2, 1).integer();
  const Value distance = apply(call.heap, Operator::subtract, start, call[has_start ? 1 : 0].integer());
  const int64_t minus_count = apply(call.heap, Operator::floor_divide, distance, step).integer();
  if (minus_count < -kLongestRange) throw Error("a range has more than {} items", kLongestRange);
  return {Items::range(call.heap, start, step, -std::min<int64_t>(minus_count, 0)), Kind::range};
}

Dict* dict_of(const Call& call) {
  if (call.arguments.positional.size() > 1) throw Error("a dict is made of one value and named ones");
  Dict* dict = Dict::make(call.heap, call.arguments.named.size());
  for (const Value& source : call.arguments.positional) {
    for (const Value pair :
         source.is(Kind::dict) ? pairs(call.heap, source.dict()) : iterate(call.heap, source)) {
      if (pair.items().size() != 2) pair.reject("a key and a value");
      dict->set(call.heap, pair.items()[0], pair.items()[1]);
    }
  }
  for (const auto& [key, value] : call.arguments.named) dict->set(call.heap, key, value);
  return dict;
}

Value raise_exception(const Call& call) {
  throw Raised("{}", printable(str(call.heap, call[0]).view(), kLongestMessage));
}

Value strftime_now(const Call& call) {
  call.heap.spend(kLongestDate + call[0].view().size());
  const std::time_t now = std::time(nullptr);
  std::tm local{};
  localtime_r(&now, &local);
  std::array<char, kLongestDate> date{};
  const size_t size = std::strftime(date.data(), date.size(), std::string(call[0].view()).c_str(), &local);
  return Text(call.heap, valid_utf8({date.data(), size}), call[0].text().origin());
}

constexpr Builtin kGlobals[] = {
    {"dict", [](const Call& call) -> Value { return dict_of(call); }, {kAnyArguments}},
    {"namespace", [](const Call& call) { return Value(dict_of(call), Kind::name_space); }, {kAnyArguments}},
    {"raise_exception", raise_exception, {"message"}, 1},
    {"range", make_range, {"start", "stop", "step"}, 1},
    {"strftime_now", strftime_now, {"format"}, 1},
};

}  // namespace

Value Builtin::operator()(Heap& heap, const Value& self, const Arguments& arguments) const {
  const Heap::Level level(heap);
  Call call{heap, self, arguments};
  if (parameters[0] == kAnyArguments) return run(call);
  for (size_t index = 0; index < arguments.positional.size(); ++index) {
    if (index == kMaxParameters || parameters[index].empty()) throw Error("{} has too many arguments", name);
    call.bound[index] = &arguments.positional[index];
  }
  for (const auto& [key, value] : arguments.named) {
    const size_t index = std::ranges::find(parameters, key.view()) - parameters.begin();
    if (index == kMaxParameters || call.bound[index] != nullptr)
      throw Error("{} does not take the argument \"{}\"", name, printable(key.view()));
    call.bound[index] = &value;
  }
  for (size_t index = 0; index < required; ++index) {
    if (call.bound[index] == nullptr) throw Error("{} needs the argument \"{}\"", name, parameters[index]);
  }
  return run(call);
}

const Builtin* find_in(std::span<const Builtin> table, std::string_view name) {
  const auto found = std::ranges::find(table, name, &Builtin::name);
  return found == table.end() ? nullptr : &*found;
}

const Builtin* find_global(std::string_view name) { return find_in(kGlobals, name); }

}  // namespace strata::jinja
