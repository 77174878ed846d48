// The tools that a request offers, and the JSON types that their schemas give each parameter.
//
// Immutable, so any thread may use it. Build it where the request is read, off the decode thread.
#pragma once

#include <functional>
#include <map>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "engine/base/json/reader.h"

namespace strata::tools {

struct Tool {
  std::string name;
  std::string parameters;  // The JSON text of its arguments' schema, or empty.
  bool strict = false;     // Every call must follow all of the schema, or the request is refused.
};

// Whose calls a grammar holds to their schemas.
enum class Constrained { strict_tools, all_tools };

// A set of JSON's types.
using Types = unsigned;
inline constexpr Types kNull = 1, kBoolean = 2, kInteger = 4, kFraction = 8, kString = 16, kArray = 32,
                       kObject = 64, kNumber = kInteger | kFraction, kAnyType = 127;

// By JSON Schema's name. No type if the name is unknown.
Types types_named(std::string_view name);
// One type, or none for an absent value.
Types type_of(const json::Value& value);

// A parameter's text as a grammar let it through, and the value that is left once a slip is taken out.
struct Repair {
  std::string_view parameter;
  std::optional<std::string_view> written;  // Empty if the grammar took it for a part of another value.
  std::string_view json;
};
// Whether the tool's schema allows that value too.
using RepairCheck = bool (*)(const Tool& tool, const Repair& repair);

class ToolSchemas {
 public:
  // No schema is refused for what it says. An Error only if one is not JSON. Without `check`, no value that
  // a grammar has held is repaired.
  explicit ToolSchemas(std::span<const Tool> tools, RepairCheck check = nullptr);

  [[nodiscard]] bool has(std::string_view tool) const { return tools_.contains(tool); }
  [[nodiscard]] bool is_strict(std::string_view tool) const;
  [[nodiscard]] bool has_strict() const { return has_strict_; }
  // Whether the schema lists the parameter, or lists none.
  [[nodiscard]] bool takes(std::string_view tool, std::string_view parameter) const;
  // kAnyType if the schema does not tell.
  [[nodiscard]] Types types_of(std::string_view tool, std::string_view parameter) const;
  [[nodiscard]] bool allows(std::string_view tool, const Repair& repair) const;

 private:
  struct Parameters {
    Tool tool;
    std::map<std::string, Types, std::less<>> named;
    Types others = kAnyType;
  };
  std::map<std::string, Parameters, std::less<>> tools_;
  RepairCheck check_;
  bool has_strict_ = false;
};

}  // namespace strata::tools
