#include "engine/text/grammar/alternatives.h"

#include <algorithm>
#include <cmath>
#include <tuple>

namespace strata::grammar {
namespace {

template <class T>
void add_new(std::vector<T>& list, const std::vector<T>& more) {
  for (const T& item : more) {
    if (std::ranges::find(list, item) == list.end()) list.push_back(item);
  }
}

double most_scalars(const Alternative& shape) {
  const tools::Types types = shape.types;
  if ((types & (tools::kString | tools::kFraction)) != 0) return HUGE_VAL;
  const double words = ((types & tools::kNull) != 0 ? 1 : 0) + ((types & tools::kBoolean) != 0 ? 2 : 0);
  if ((types & tools::kInteger) == 0) return words;
  double step = 1;
  for (const int divisor : shape.all(&Schema::divisors)) step = std::max<double>(step, divisor);
  double first = -HUGE_VAL;  // These two count in steps.
  double last = HUGE_VAL;
  for (const Bound& bound : shape.all(&Schema::bounds)) {
    const double limit = bound.value.number() / step;
    if (bound.side == Bound::Side::lower) {
      first = std::max(first, bound.exclusive ? std::floor(limit) + 1 : std::ceil(limit));
    } else {
      last = std::min(last, bound.exclusive ? std::ceil(limit) - 1 : std::floor(limit));
    }
  }
  return words + std::max(0.0, last - first + 1);
}

}  // namespace

bool Alternative::operator<(const Alternative& other) const {
  return std::tie(parts, types, discriminators) < std::tie(other.parts, other.types, other.discriminators);
}

Counts Alternative::counts(Counts Schema::*field) const {
  Counts all;
  for (const Schema* part : parts) all.narrow(part->*field);
  return all;
}

Schemas Alternative::all(const Schema* Schema::*field) const {
  Schemas found;
  for (const Schema* part : parts) {
    if (part->*field != nullptr) found.push_back(part->*field);
  }
  return found;
}

Schemas Alternative::item(size_t index) const {
  Schemas found;
  for (const Schema* part : parts)
    found.push_back(index < part->first_items.size() ? part->first_items[index] : part->other_items);
  std::erase(found, nullptr);
  return found;
}

Schemas Alternative::property(std::string_view name) const {
  Schemas found;
  for (const Schema* part : parts) {
    const auto listed = part->properties.find(name);
    found.push_back(listed != part->properties.end() ? listed->second : part->other_properties);
  }
  std::erase(found, nullptr);
  return found;
}

const Values* Alternative::values() const {
  for (const Schema* part : parts) {
    if (part->values) return &*part->values;
  }
  return nullptr;
}

bool Alternative::admits(const Values::value_type& entry) const {
  const json::Value& value = entry.second;
  if ((types & tools::type_of(value)) == 0) return false;
  if (value.is_text()) return admits_text(value.text());
  return std::ranges::all_of(parts, [&](const Schema* part) {
    if (part->values && !part->values->contains(entry.first)) return false;
    return !value.is_number() ||
           (std::ranges::all_of(part->bounds,
                                [&](const Bound& bound) { return bound.admits(value.number()); }) &&
            std::ranges::all_of(part->divisors,
                                [&](int divisor) { return std::fmod(value.number(), divisor) == 0; }));
  });
}

bool Alternative::admits_text(std::string_view text) const {
  const auto length = std::ranges::count_if(text, [](char byte) { return (byte & 0xC0) != 0x80; });
  const std::string key = json::Writer().value(text).take();
  return (types & tools::kString) != 0 && std::ranges::all_of(parts, [&](const Schema* part) {
           return length >= part->length.least && length <= part->length.most &&
                  (!part->values || part->values->contains(key)) &&
                  std::ranges::all_of(part->patterns,
                                      [&](const Automaton* texts) { return texts->accepts(text); });
         });
}

bool Alternative::is_closed_by_default() const {
  return all(&Schema::other_properties).empty() && std::ranges::any_of(parts, &Schema::lists_properties);
}

double Shapes::most_values(const Schemas& schemas, int depth) {
  double count = 0;
  for (const Alternative& shape : of(schemas)) {
    const Values* listed = shape.values();
    budget_.spend(listed == nullptr ? 1 : listed->size() * shape.parts.size());
    if (listed != nullptr) {
      count += static_cast<double>(
          std::ranges::count_if(*listed, [&](const auto& entry) { return shape.admits(entry); }));
      continue;
    }
    count += most_scalars(shape);
    if (std::isinf(count) || (depth == 0 && (shape.types & (tools::kArray | tools::kObject)) != 0))
      return HUGE_VAL;
    if ((shape.types & tools::kArray) != 0) count += most_arrays(shape, depth - 1);
    if ((shape.types & tools::kObject) != 0) count += most_objects(shape, depth - 1);
  }
  return count;
}

double Shapes::most_arrays(const Alternative& shape, int depth) {
  constexpr uint32_t kLongestCounted = 8;
  const Counts lengths = shape.counts(&Schema::item_count);
  double count = 0;
  double of_length = 1;
  for (uint32_t length = 0; length <= kLongestCounted && !std::isinf(of_length); ++length) {
    if (length >= lengths.least) count += of_length;
    if (length == lengths.most || of_length == 0) return count;
    of_length *= most_values(shape.item(length), depth);
  }
  return HUGE_VAL;
}

double Shapes::most_objects(const Alternative& shape, int depth) {
  if (!shape.is_closed_by_default() && most_values(shape.all(&Schema::other_properties), 0) > 0)
    return HUGE_VAL;
  std::map<std::string_view, bool> is_optional;
  for (const std::string_view name : shape.all(&Schema::names)) is_optional[name] = true;
  for (const std::string_view name : shape.all(&Schema::required)) is_optional[name] = false;
  double count = 1;
  for (const auto& [name, optional] : is_optional) {
    count *= most_values(shape.property(name), depth) + (optional ? 1 : 0);
    if (count == 0 || std::isinf(count)) break;
  }
  return count;
}

std::vector<Alternative> Shapes::of(const Schemas& schemas) {
  std::vector<Alternative> shapes = expand(schemas);
  for (Alternative& shape : shapes) {
    for (const auto& [one_of, taken] : shape.branches) {
      for (size_t other = 0; other < one_of->branches.size(); ++other) {
        if (other == taken) continue;
        for (const Alternative& rival : expand(*one_of->branches[other], 0)) {
          if (keep_apart(shape, rival)) continue;
          refuse(strictness_, one_of->source,
                 fmt::format("a value might match both branch {} and branch {}; use anyOf", taken, other));
        }
      }
    }
  }
  return shapes;
}

std::vector<Alternative> Shapes::expand(const Schemas& schemas, int depth) {
  std::vector<Alternative> shapes(1);
  for (const Schema* schema : schemas) shapes = product(shapes, expand(*schema, depth));
  return shapes;
}

const std::vector<Alternative>& Shapes::expand(const Schema& schema, int depth) {
  if (const auto known = expanded_.find(&schema); known != expanded_.end()) return known->second;
  if (depth > kMaxChain) {
    throw Error("{} refers to itself, or is in a chain of more than {} $ref, allOf, anyOf and oneOf",
                schema.source.path(), kMaxChain);
  }
  const Alternative own = schema.constrains ? Alternative{{&schema}, schema.types} : Alternative();
  std::vector<Alternative> shapes = product({own}, expand(schema.all_of, depth + 1));
  for (const Union& choice : schema.unions) {
    std::vector<Alternative> options;
    for (size_t branch = 0; branch < choice.branches.size(); ++branch) {
      for (const Alternative& option : expand(*choice.branches[branch], depth + 1)) {
        budget_.spend(8 + option.parts.size() + option.branches.size());
        options.push_back(option);
        if (choice.exclusive && strictness_ == Strictness::strict)
          options.back().branches.emplace_back(&choice, branch);
      }
    }
    shapes = product(shapes, options);
  }
  return expanded_[&schema] = std::move(shapes);
}

std::vector<Alternative> Shapes::product(const std::vector<Alternative>& left,
                                         const std::vector<Alternative>& right) {
  std::vector<Alternative> shapes;
  for (const Alternative& a : left) {
    for (const Alternative& b : right) {
      budget_.spend(8 + (a.parts.size() + a.branches.size() + 1) * (b.parts.size() + b.branches.size() + 1));
      if ((a.types & b.types) == 0) continue;
      Alternative& both = shapes.emplace_back(a);
      both.types &= b.types;
      add_new(both.parts, b.parts);
      add_new(both.branches, b.branches);
    }
  }
  return shapes;
}

bool Shapes::disjoint(const Alternative& a, const Alternative& b) {
  const auto shuts_out = [&](const Values* values, const Alternative& other) {
    budget_.spend(values == nullptr ? 1 : values->size() * (1 + other.parts.size()));
    return values != nullptr &&
           std::ranges::none_of(*values, [&](const auto& value) { return other.admits(value); });
  };
  return shuts_out(a.values(), b) || shuts_out(b.values(), a) || (a.types & b.types) == 0;
}

// Objects are told apart by a property that cannot have the same value in both, which `shape` then always
// writes, or by one that only `rival` can have and must.
bool Shapes::keep_apart(Alternative& shape, const Alternative& rival) {
  if (disjoint(shape, rival)) return true;
  if ((shape.types & rival.types) != tools::kObject || shape.values() != nullptr) return false;
  budget_.spend((shape.all(&Schema::required).size() + rival.all(&Schema::required).size() +
                 shape.all(&Schema::names).size()) /
                16);
  const auto differs = [&](std::string_view name) {
    const std::vector<Alternative> theirs = expand(rival.property(name));
    return std::ranges::all_of(expand(shape.property(name)), [&](const Alternative& ours) {
      return std::ranges::all_of(theirs, [&](const Alternative& their) { return disjoint(ours, their); });
    });
  };
  if (std::ranges::any_of(shape.discriminators, differs) ||
      std::ranges::any_of(shape.all(&Schema::required), differs) ||
      std::ranges::any_of(rival.all(&Schema::required),
                          [&](auto name) { return expand(shape.property(name)).empty(); })) {
    return true;
  }
  for (const std::string_view name : shape.all(&Schema::names)) {
    if (expand(shape.property(name)).empty() || !differs(name)) continue;
    shape.discriminators.insert(name);
    return true;
  }
  return false;
}

}  // namespace strata::grammar
