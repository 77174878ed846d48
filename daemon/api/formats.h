// What an answer must be, in any of the ways in which clients say so, whichever route they come by.
#pragma once

#include <optional>
#include <string>

#include "engine/base/json/reader.h"
#include "engine/text/grammar/grammar.h"

namespace strata::api {

// Empty for free text. An Error if the body has two formats.
std::optional<grammar::Grammar> read_format(const json::Value& body, bool after_reasoning);

// What the model is told of the answer's schema, or nothing. OpenAI and Anthropic show it to their models, so
// their clients count on its descriptions. The fields of other servers only constrain, here as there.
// A schema of over `most_bytes` shows only the first values of its long enums.
std::string describe_format(const json::Value& body, size_t most_bytes);

// OpenAI's `verbosity` as an instruction, or nothing for the default.
std::string_view describe_verbosity(const json::Value& body);

}  // namespace strata::api
