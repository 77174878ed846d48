// The request fields that OpenAI's completions and chat completions have in common.
#pragma once

#include "engine/engine.h"
#include "engine/json/reader.h"

namespace strata::api {

// Limits, sampling and stops. The caller adds the prompt.
Request read_generation_options(const json::Value& body, const ServedModel& model);

struct ReplyOptions {
  bool stream = false;
  bool include_usage = false;
  bool token_ids = false;
};

ReplyOptions read_reply_options(const json::Value& body);

}  // namespace strata::api
