#include "daemon/api/formats.h"

#include <span>
#include <utility>
#include <vector>

#include "daemon/api/content.h"
#include "daemon/api/fields.h"

namespace strata::api {
namespace {

using grammar::Grammar;
using json::Value;
using Format = std::optional<Grammar>;

// The object that has the schema, its name and its description.
Value definition_of(const Value& format) { return format["json_schema"] ? format["json_schema"] : format; }

// {"type": "text" | "json_object" | "json_schema"}, with the schema beside the type or inside "json_schema".
Format read_typed(const Value& format, bool /*after_reasoning*/) {
  const std::string_view type = format["type"].text();
  if (type == "text") return std::nullopt;
  if (type == "json_object" && !format["schema"]) return Grammar::json_object();
  if (type != "json_schema" && type != "json_object")
    format["type"].reject("text, json_object or json_schema");
  const Value schema = definition_of(format)["schema"];
  if (!schema) schema.reject("a JSON schema");
  return Grammar::json_schema(schema);
}

// vLLM also takes a schema as JSON text.
Format read_schema(const Value& schema, bool /*after_reasoning*/) {
  if (!schema.is_text()) return Grammar::json_schema(schema);
  return Grammar::json_schema(json::Document(schema.text(), schema.path()).root());
}

Format read_any_object(const Value& wanted, bool /*after_reasoning*/) {
  return wanted.flag() ? Format(Grammar::json_object()) : std::nullopt;
}

Format read_ollama_format(const Value& format, bool /*after_reasoning*/) {
  if (format.is_object()) return Grammar::json_schema(format);
  if (!format.is_text() || (!format.text().empty() && format.text() != "json"))
    format.reject("json or a JSON schema");
  return format.text().empty() ? std::nullopt : Format(Grammar::json_object());
}

Format read_choices(const Value& list, bool after_reasoning) {
  std::vector<std::string_view> choices;
  for (const Value& choice : list.items()) choices.push_back(choice.text());
  if (choices.empty()) throw Error("{} must not be empty", list.path());
  return Grammar::choice(choices, after_reasoning);
}

Format read_regex(const Value& pattern, bool after_reasoning) {
  const std::string_view text = pattern.text();
  try {
    return Grammar::regex(text, after_reasoning);
  } catch (const Error& error) {
    throw Error("{} cannot be enforced: {}", pattern.path(), error.what());
  }
}

struct FormatField {
  const char* name;
  const char* member;  // null if the field itself is the format
  Format (*read)(const Value& value, bool after_reasoning);
};

constexpr FormatField kFormatFields[] = {
    {"response_format", nullptr, read_typed},
    {"text", "format", read_typed},
    {"output_format", nullptr, read_typed},
    {"output_config", "format", read_typed},
    {"json_schema", nullptr, read_schema},
    {"format", nullptr, read_ollama_format},
    {"guided_json", nullptr, read_schema},
    {"guided_choice", nullptr, read_choices},
    {"guided_regex", nullptr, read_regex},
    {"structured_outputs", "json", read_schema},
    {"structured_outputs", "json_object", read_any_object},
    {"structured_outputs", "choice", read_choices},
    {"structured_outputs", "regex", read_regex},
};

// The grammar holds the model to an enum's values, so the model need not read them all.
void write_without_long_enums(const Value& schema, json::Writer& out) {
  constexpr size_t kMostValues = 16;
  if (schema.is_array()) {
    out.begin_array();
    for (const Value& item : schema.items()) write_without_long_enums(item, out);
    out.end();
  } else if (schema.is_object()) {
    out.begin_object();
    for (const auto& [name, value] : schema.members()) {
      if (name == "enum" && value.is_array() && value.size() > kMostValues) {
        out.key("examples").begin_array();
        for (const std::vector<Value> items = value.items();
             const Value& item : std::span(items).first(kMostValues))
          item.write(out);
        out.end();
      } else {
        write_without_long_enums(value, out.key(name));
      }
    }
    out.end();
  } else {
    schema.write(out);
  }
}

std::string schema_text(const Value& schema, size_t most_bytes) {
  if (std::string whole = schema.dump(); whole.size() <= most_bytes) return whole;
  json::Writer out;
  write_without_long_enums(schema, out);
  return out.take();
}

std::string_view verbosity_instruction(const Value& level) {
  if (level.text_or("medium") == "medium") return {};
  if (level.text() == "low") return "Keep your answers brief.";
  if (level.text() != "high") level.reject("low, medium or high");
  return "Give thorough, detailed answers.";
}

}  // namespace

Format read_format(const Value& body, bool after_reasoning) {
  Format result;
  Value source;
  for (const FormatField& field : kFormatFields) {
    if_given(body, field.name, [&](const Value& outer) {
      const Value value = field.member == nullptr ? outer : outer[field.member];
      Format format = value ? field.read(value, after_reasoning) : std::nullopt;
      if (!format) return;
      if (result && source.dump() != value.dump())
        throw Error("{} and {} both say what the answer must be; send one of them", source.path(),
                    value.path());
      result = std::move(format);
      source = value;
    });
  }
  return result;
}

std::string describe_format(const Value& body, size_t most_bytes) {
  std::string text;
  for (const FormatField& field : kFormatFields) {
    if (field.read != read_typed) continue;
    if_given(body, field.name, [&](const Value& outer) {
      const Value format = field.member == nullptr ? outer : outer[field.member];
      if (!format || format["type"].text() != "json_schema") return;
      const Value definition = definition_of(format);
      if (!definition["schema"]) return;
      text = "Give your final answer as JSON that follows this schema:\n" +
             schema_text(definition["schema"], most_bytes);
      append_paragraph(text, definition["description"].text_or(""));
    });
  }
  return text;
}

std::string_view describe_verbosity(const Value& body) {
  const std::string_view of_responses =
      read_field(body, "text", [](const Value& text) { return verbosity_instruction(text["verbosity"]); });
  return of_responses.empty() ? read_field(body, "verbosity", verbosity_instruction) : of_responses;
}

}  // namespace strata::api
