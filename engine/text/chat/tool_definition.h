// Gives a tool's definition to a template, adapted where that would fail on it or lose a part of it. Private
// to engine/text.
#pragma once

#include <string_view>

#include "engine/text/chat/reply_syntax.h"
#include "engine/text/jinja/value.h"

namespace strata::text {

jinja::Value tool_definition(jinja::Heap& heap, std::string_view json, CallForm form);

}  // namespace strata::text
