// POST /tokenize and POST /detokenize. Each returns the body of its response.
#pragma once

#include <string>

#include "engine/engine.h"
#include "engine/json/reader.h"

namespace strata::api {

std::string tokenize(const json::Value& body, const ServedModel& model);
std::string detokenize(const json::Value& body, const ServedModel& model);

}  // namespace strata::api
