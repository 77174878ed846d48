// The routes of OpenAI's API. The readers throw an Error for a request that they cannot honour.
#pragma once

#include <memory>
#include <string>

#include "daemon/api/call.h"
#include "daemon/api/tool_set.h"
#include "engine/engine.h"
#include "engine/json/reader.h"

namespace strata::api {

// POST /v1/completions
Call read_completion(const json::Value& body, const ServedModel& model);

// POST /v1/chat/completions
Call read_chat_completion(const json::Value& body, const ServedModel& model);

// POST /v1/responses
Call read_response(const json::Value& body, const ServedModel& model);
std::shared_ptr<Translator> make_response_reply(const ServedModel& model, const json::Value& body,
                                                ToolSet tools);

// POST /v1/responses/input_tokens
std::string count_response_tokens(const json::Value& body, const ServedModel& model);

// GET /v1/models and /v1/models/NAME. Anthropic's clients ask there too, so these have their fields as well.
std::string list_models(const ServedModel& model);
std::string describe_model(const ServedModel& model);

}  // namespace strata::api
