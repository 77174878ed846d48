// Multiplies out $ref, allOf, anyOf and oneOf, so that a schema becomes a choice of shapes.
#pragma once

#include <map>
#include <set>
#include <string_view>
#include <utility>
#include <vector>

#include "engine/text/grammar/schema.h"

namespace strata::grammar {

// The values that satisfy all the parts' own keywords.
struct Alternative {
  Schemas parts;
  tools::Types types = tools::kAnyType;
  std::vector<std::pair<const Union*, size_t>> branches;  // The one taken of each oneOf.
  std::set<std::string_view> discriminators;  // Properties that are written though they may be optional.

  bool operator<(const Alternative& other) const;

  [[nodiscard]] Counts counts(Counts Schema::*field) const;
  // Those that the parts have.
  [[nodiscard]] Schemas all(const Schema* Schema::*field) const;
  template <class T>
  [[nodiscard]] std::vector<T> all(std::vector<T> Schema::*field) const {
    std::vector<T> joined;
    for (const Schema* part : parts)
      joined.insert(joined.end(), (part->*field).begin(), (part->*field).end());
    return joined;
  }

  [[nodiscard]] Schemas item(size_t index) const;
  [[nodiscard]] Schemas property(std::string_view name) const;
  // One of the parts' enums, or null. admits() says which of its values the whole shape allows.
  [[nodiscard]] const Values* values() const;
  // It does not look into arrays and objects.
  [[nodiscard]] bool admits(const Values::value_type& entry) const;
  [[nodiscard]] bool admits_text(std::string_view text) const;
  // Whoever lists the properties and is silent on others wants none.
  [[nodiscard]] bool is_closed_by_default() const;
};

class Shapes {
 public:
  Shapes(Strictness strictness, Budget& budget) : strictness_(strictness), budget_(budget) {}

  // The shapes of a value that satisfies all of `schemas`. Refuses a oneOf whose branches may overlap.
  std::vector<Alternative> of(const Schemas& schemas);
  // An upper bound on the number of such values. It looks `depth` levels into arrays and objects.
  double most_values(const Schemas& schemas, int depth = 3);

 private:
  double most_arrays(const Alternative& shape, int depth);
  double most_objects(const Alternative& shape, int depth);
  std::vector<Alternative> expand(const Schemas& schemas, int depth = 0);
  const std::vector<Alternative>& expand(const Schema& schema, int depth);
  std::vector<Alternative> product(const std::vector<Alternative>& left,
                                   const std::vector<Alternative>& right);
  bool keep_apart(Alternative& shape, const Alternative& rival);
  bool disjoint(const Alternative& a, const Alternative& b);

  Strictness strictness_;
  Budget& budget_;
  std::map<const Schema*, std::vector<Alternative>> expanded_;
};

}  // namespace strata::grammar
