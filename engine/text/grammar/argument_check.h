// Judges the parser's repair of a call that a grammar has held to its schema.
#pragma once

#include <string_view>

#include "engine/text/tools/tool_schemas.h"

namespace strata::grammar {

// A tools::RepairCheck. It runs on the decode thread, so it gives up on a schema that is slow to read, and
// then allows the repair only if the tool is not strict.
bool stays_valid(const tools::Tool& tool, const tools::Repair& repair);

}  // namespace strata::grammar
