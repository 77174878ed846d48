#include "engine/text/tools/tool_schemas.h"

#include <cmath>
#include <set>
#include <vector>

#include "engine/base/strings.h"
#include "engine/text/tools/reference.h"

namespace strata::tools {
namespace {

std::vector<json::Value> items_if_any(const json::Value& list) {
  return list.is_array() ? list.items() : std::vector<json::Value>();
}

// Reads what it can of a schema, and takes whatever is malformed to allow anything.
class TypeReader {
 public:
  explicit TypeReader(const json::Value& root) : references_(root) {}

  Types types(const json::Value& schema, int depth = 0) {
    if (!schema.is_object() || depth > json::kMaxDepth) return kAnyType;
    Types allowed = kAnyType;
    const auto narrow = [&](const json::Value& list, const auto& types_of_item) {
      Types any = 0;
      for (const json::Value& item : items_if_any(list)) any |= types_of_item(item);
      if (any != 0) allowed &= any;
    };
    const auto named = [](const json::Value& name) { return name.is_text() ? types_named(name.text()) : 0; };
    const auto nested = [&](const json::Value& branch) { return types(branch, depth + 1); };

    if (const Types single = named(schema["type"])) allowed = single;
    if (const Types constant = type_of(schema["const"])) allowed &= constant;
    narrow(schema["type"], named);
    narrow(schema["enum"], type_of);
    narrow(schema["anyOf"], nested);
    narrow(schema["oneOf"], nested);
    for (const json::Value& part : items_if_any(schema["allOf"])) allowed &= nested(part);
    if (const json::Value* target = target_of(schema)) {
      const auto [known, is_new] = referred_.try_emplace(target, 0);  // A loop adds no type.
      if (is_new) known->second = nested(*target);
      allowed &= known->second;
    }
    if (schema["nullable"].is_flag() && schema["nullable"].flag()) allowed |= kNull;
    return allowed;
  }

  // The schemas that describe the arguments: `schema`, and those that it is made of.
  void collect_objects(const json::Value& schema, std::vector<json::Value>& found, int depth = 0) {
    if (!schema.is_object() || depth > json::kMaxDepth) return;
    found.push_back(schema);
    for (const char* keyword : {"anyOf", "oneOf", "allOf"}) {
      for (const json::Value& part : items_if_any(schema[keyword])) collect_objects(part, found, depth + 1);
    }
    if (const json::Value* target = target_of(schema); target != nullptr && seen_.insert(target).second) {
      collect_objects(*target, found, depth + 1);
    }
  }

 private:
  const json::Value* target_of(const json::Value& schema) {
    const json::Value pointer = schema["$ref"];
    return pointer.is_text() ? references_.find(pointer.text()) : nullptr;
  }

  References references_;
  std::map<const json::Value*, Types> referred_;
  std::set<const json::Value*> seen_;
};

}  // namespace

Types types_named(std::string_view name) {
  if (name == "null") return kNull;
  if (name == "boolean") return kBoolean;
  if (name == "integer") return kInteger;
  if (name == "number") return kNumber;
  if (name == "string") return kString;
  if (name == "array") return kArray;
  return name == "object" ? kObject : 0;
}

Types type_of(const json::Value& value) {
  if (value.is_number()) return value.number() == std::trunc(value.number()) ? kInteger : kFraction;
  if (value.is_flag()) return kBoolean;
  if (value.is_text()) return kString;
  if (value.is_array()) return kArray;
  if (value.is_object()) return kObject;
  return value.type() == json::Value::Type::null ? kNull : 0;
}

ToolSchemas::ToolSchemas(std::span<const Tool> tools, RepairCheck check) : check_(check) {
  for (const Tool& tool : tools) {
    Parameters& parameters = tools_[tool.name];
    parameters.tool = tool;
    has_strict_ |= tool.strict;
    if (tool.parameters.empty()) continue;
    const json::Document schema(tool.parameters, "the schema of the tool " + printable(tool.name));
    TypeReader reader(schema.root());
    std::vector<json::Value> objects;
    reader.collect_objects(schema.root(), objects);
    for (const json::Value& object : objects) {
      parameters.others &= reader.types(object["additionalProperties"]);
      if (!object["properties"].is_object()) continue;
      for (const auto& [name, property] : object["properties"].members()) {
        parameters.named[std::string(name)] |= reader.types(property);
      }
    }
  }
}

bool ToolSchemas::is_strict(std::string_view tool) const {
  const auto parameters = tools_.find(tool);
  return parameters != tools_.end() && parameters->second.tool.strict;
}

bool ToolSchemas::takes(std::string_view tool, std::string_view parameter) const {
  const auto parameters = tools_.find(tool);
  return parameters != tools_.end() &&
         (parameters->second.named.empty() || parameters->second.named.contains(parameter));
}

Types ToolSchemas::types_of(std::string_view tool, std::string_view parameter) const {
  const auto parameters = tools_.find(tool);
  if (parameters == tools_.end()) return kAnyType;
  const auto named = parameters->second.named.find(parameter);
  const Types types = named == parameters->second.named.end() ? parameters->second.others : named->second;
  return types == 0 ? kAnyType : types;
}

bool ToolSchemas::allows(std::string_view tool, const Repair& repair) const {
  const auto parameters = tools_.find(tool);
  return check_ != nullptr && parameters != tools_.end() && check_(parameters->second.tool, repair);
}

}  // namespace strata::tools
