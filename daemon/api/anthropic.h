// The routes of Anthropic's API. The readers throw an Error for a request that they cannot honour.
#pragma once

#include <memory>
#include <string>

#include "daemon/api/call.h"
#include "engine/engine.h"
#include "engine/json/reader.h"

namespace strata::api {

// POST /v1/messages
Call read_messages(const json::Value& body, const ServedModel& model);
std::shared_ptr<Translator> make_messages_reply(const ServedModel& model, const Request& request);

// POST /v1/messages/count_tokens
std::string count_message_tokens(const json::Value& body, const ServedModel& model);

}  // namespace strata::api
