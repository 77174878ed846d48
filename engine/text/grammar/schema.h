// A JSON Schema, read and checked. It points into its document, which must outlive it.
#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "engine/base/json/reader.h"
#include "engine/text/grammar/automaton.h"
#include "engine/text/grammar/numbers.h"
#include "engine/text/grammar/pattern.h"
#include "engine/text/tools/reference.h"
#include "engine/text/tools/tool_schemas.h"

namespace strata::grammar {

struct Schema;
using Schemas = std::vector<const Schema*>;

// The values of an enum, by a spelling that equal values share.
using Values = std::map<std::string, json::Value>;

struct Union {
  Schemas branches;
  bool exclusive = false;
  json::Value source;
};

struct Schema {
  json::Value source;
  bool constrains = false;  // By any field but the last two.

  tools::Types types = tools::kAnyType;
  std::optional<Values> values;

  std::vector<Bound> bounds;
  std::vector<int> divisors;

  Counts length;
  std::vector<const Automaton*> patterns;

  Counts item_count;
  bool unique_items = false;
  Schemas first_items;
  const Schema* other_items = nullptr;

  Counts property_count;
  bool lists_properties = false;
  std::vector<std::string_view> names;  // In their order.
  std::map<std::string_view, const Schema*> properties;
  std::vector<std::string_view> required;
  const Schema* other_properties = nullptr;
  const Schema* property_names = nullptr;

  Schemas all_of;  // With what $ref points to.
  std::vector<Union> unions;
};

enum class Strictness { strict, lenient };

// A strict one throws an Error that names the keyword by its path; a lenient one does nothing.
void refuse(Strictness strictness, const json::Value& keyword, std::string_view why);

class SchemaReader {
 public:
  SchemaReader(const json::Value& root, Strictness strictness, Budget& budget);

  [[nodiscard]] const Schema* root() const { return &schemas_.front(); }

 private:
  const Schema* enqueue(const json::Value& source);
  Schemas enqueue_all(const json::Value& list);
  void read(Schema& schema);
  // Each returns whether the keyword is of its kind.
  bool read_combination(Schema& schema, std::string_view keyword, const json::Value& value);
  bool read_value(Schema& schema, std::string_view keyword, const json::Value& value);
  bool read_number(Schema& schema, std::string_view keyword, const json::Value& value);
  bool read_string(Schema& schema, std::string_view keyword, const json::Value& value);
  bool read_array(Schema& schema, std::string_view keyword, const json::Value& value);
  bool read_object(Schema& schema, std::string_view keyword, const json::Value& value);
  void add_pattern(Schema& schema, const std::string& pattern, const json::Value& keyword);

  Strictness strictness_;
  Budget& budget_;
  size_t bytes_;
  tools::References references_;
  std::deque<Schema> schemas_;
  std::map<const json::Value*, const Schema*> referred_;
  std::map<std::string, std::optional<Pattern>> patterns_;  // Empty if it cannot be enforced.
};

}  // namespace strata::grammar
