#include "engine/text/grammar/argument_check.h"

#include <algorithm>

#include "engine/text/grammar/bare_text.h"

namespace strata::grammar {
namespace {

constexpr size_t kMostSteps = Budget::kSteps / 20;

bool admit_text(std::span<const Alternative> shapes, std::string_view text) {
  return std::ranges::any_of(shapes, [&](const Alternative& shape) { return shape.admits_text(text); });
}

}  // namespace

bool stays_valid(const tools::Tool& tool, const tools::Mending& mending) {
  try {
    Budget budget = Budget::of(kMostSteps);
    const json::Document schema(tool.parameters);
    const json::Document mended(mending.json);
    const SchemaReader reader(schema.root(), Strictness::strict, budget);
    Shapes shapes(Strictness::strict, budget);
    // It is not known which of a union's objects the call is.
    return std::ranges::all_of(shapes.of({reader.root()}), [&](const Alternative& object) {
      const std::vector<Alternative> values = shapes.of(object.property(mending.parameter));
      if (!admit_text(values, mending.written)) return true;
      return mended.root().is_text() ? admit_text(values, mended.root().text())
                                     : (unrestricted_types(values) & tools::type_of(mended.root())) != 0;
    });
  } catch (const Error&) {
    return !tool.strict;
  }
}

}  // namespace strata::grammar
