// The routes of OpenAI's API. The readers throw an Error for a request that they cannot honour.
#pragma once

#include <string>

#include "daemon/api/call.h"
#include "engine/engine.h"
#include "engine/json/reader.h"

namespace strata::api {

// POST /v1/completions
Call read_completion(const json::Value& body, const ServedModel& model);

// POST /v1/chat/completions
Call read_chat_completion(const json::Value& body, const ServedModel& model);

// GET /v1/models
std::string list_models(const ServedModel& model);

}  // namespace strata::api
