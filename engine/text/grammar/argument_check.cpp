#include "engine/text/grammar/argument_check.h"

#include <algorithm>

#include "engine/text/grammar/bare_text.h"

namespace strata::grammar {
namespace {

constexpr size_t kMostSteps = Budget::kSteps / 20;

bool admit_text(std::span<const Alternative> shapes, std::string_view text) {
  return std::ranges::any_of(shapes, [&](const Alternative& shape) { return shape.admits_text(text); });
}

// False too for a container that the shapes say anything about.
bool admit(std::span<const Alternative> shapes, const json::Value& value) {
  if (value.is_text()) return admit_text(shapes, value.text());
  if (value.is_array() || value.is_object()) return (unrestricted_types(shapes) & tools::type_of(value)) != 0;
  return std::ranges::any_of(shapes, [&](const Alternative& shape) {
    return shape.admits({value.dump(), value});
  });
}

}  // namespace

bool stays_valid(const tools::Tool& tool, const tools::Repair& repair) {
  try {
    Budget budget = Budget::of(kMostSteps);
    const json::Document schema(tool.parameters);
    const json::Document repaired(repair.json);
    const SchemaReader reader(schema.root(), Strictness::strict, budget);
    Shapes shapes(Strictness::strict, budget);
    // It is not known which of a union's objects the call is.
    return std::ranges::all_of(shapes.of({reader.root()}), [&](const Alternative& object) {
      const std::vector<Alternative> values = shapes.of(object.property(repair.parameter));
      if (repair.written) return !admit_text(values, *repair.written) || admit(values, repaired.root());
      const bool is_listed = std::ranges::count(object.all(&Schema::names), repair.parameter) > 0;
      return is_listed && object.all(&Schema::property_names).empty() && admit(values, repaired.root());
    });
  } catch (const Error&) {
    return !tool.strict;
  }
}

}  // namespace strata::grammar
