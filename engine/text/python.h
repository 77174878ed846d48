// What Python does to text and values. The chat templates run on it, so prompts depend on its details.
#pragma once

#include <string>
#include <string_view>

#include "engine/json/reader.h"

namespace strata::python {

// text.strip(), which is Jinja's `trim`.
std::string_view strip(std::string_view text);

// text.lstrip("\n") and text.rstrip("\n").
std::string_view lstrip_newlines(std::string_view text);
std::string_view rstrip_newlines(std::string_view text);

// str(value): a string as it is, True, None, ['string', 'null']. Empty for an absent value, as in Jinja.
std::string str(const json::Value& value);

// JSON for an array or an object, and str() for the rest.
std::string json_or_str(const json::Value& value);

}  // namespace strata::python
