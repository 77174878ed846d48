// Judges the parser's mending of a call that a grammar has held to its schema.
#pragma once

#include <string_view>

#include "engine/text/tools/toolbox.h"

namespace strata::grammar {

// A tools::MendingCheck. It runs on the decode thread, so it gives up on a schema that is slow to read, and
// then allows the mending only if the tool is not strict.
bool stays_valid(const tools::Tool& tool, const tools::Mending& mending);

}  // namespace strata::grammar
