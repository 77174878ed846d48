#include "engine/text/chat/tool_definition.h"

#include "engine/base/json/reader.h"
#include "engine/text/chat/chat_template.h"

namespace strata::text {
namespace {

using jinja::Dict;
using jinja::Heap;
using jinja::Text;

// Null unless the owner has a dict by that key.
Dict* part(Heap& heap, const Dict* owner, std::string_view key) {
  const jinja::Value* value = owner == nullptr ? nullptr : owner->find(heap, Text(heap, key));
  return value != nullptr && value->is(jinja::Kind::dict) ? &value->dict() : nullptr;
}

// Harmony's template joins the default of a choice to a string.
void spell_defaults(Heap& heap, const json::Value& source, const Dict& properties) {
  for (const auto& [name, schema] : source.members()) {
    Dict* property = part(heap, &properties, name);
    if (property == nullptr || !schema.is_object() || !(schema["enum"] || schema["oneOf"])) continue;
    if (const json::Value value = schema["default"];
        value.type() != json::Value::Type::absent && !value.is_text())
      property->set(heap, Text(heap, "default"), Text(heap, value.dump(json::Spacing::python), kRequest));
  }
}

// Gemma 4's leaves out a property whose name is also a keyword, such as `description`.
void disguise_names(Heap& heap, Dict* schema) {
  if (schema == nullptr) return;
  disguise_names(heap, part(heap, schema, "items"));
  const Dict* properties = part(heap, schema, "properties");
  if (properties == nullptr) return;
  Dict* disguised = Dict::make(heap, properties->entries().size());
  for (const auto& [key, property] : properties->entries()) {
    Text name = key.text();
    name.append(heap, " ", kHidden);
    disguised->set(heap, name, property);
    if (property.is(jinja::Kind::dict)) disguise_names(heap, &property.dict());
  }
  schema->set(heap, Text(heap, "properties"), disguised);
}

}  // namespace

jinja::Value tool_definition(Heap& heap, std::string_view json, CallForm form) {
  const json::Document source(json);
  const jinja::Value tool = jinja::from_json(heap, source.root(), kRequest);
  Dict* function = tool.is(jinja::Kind::dict) ? part(heap, &tool.dict(), "function") : nullptr;
  if (function == nullptr || !CallSyntax{form}.has_channels()) return tool;

  if (!source.root()["function"]["description"]) function->set(heap, Text(heap, "description"), Text());
  Dict* parameters = part(heap, function, "parameters");
  if (form == CallForm::gemma) {
    disguise_names(heap, parameters);
  } else if (const Dict* properties = part(heap, parameters, "properties")) {
    spell_defaults(heap, source.root()["function"]["parameters"]["properties"], *properties);
  }
  return tool;
}

}  // namespace strata::text
