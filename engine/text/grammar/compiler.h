// Compiles one schema into a network whose start is a rule.
#pragma once

#include "engine/base/json/reader.h"
#include "engine/text/grammar/network.h"
#include "engine/text/grammar/schema.h"

namespace strata::grammar {

enum class Syntax {
  json,         // Any value that the schema allows.
  json_object,  // A call's arguments: only its objects.
  parameters,   // The same as <parameter> tags, each followed by a line break. </function> comes next.
  gemma,  // The same as Gemma 4 writes them: keys are bare if they can be, and strings are between marks.
};

// An Error as Grammar::json_schema says. Leniency spares only keywords, not the limits.
Network compile(const json::Value& schema, Syntax syntax, Strictness strictness, Budget& budget);

}  // namespace strata::grammar
