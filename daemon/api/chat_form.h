// The form of messages, tools and log-probabilities that OpenAI's chat completions and Ollama share.
#pragma once

#include <optional>
#include <span>

#include "daemon/api/conversation.h"
#include "daemon/api/unsupported.h"

namespace strata::api {

// `route` is chat or ollama_chat.
Conversation read_chat_conversation(const json::Value& body, Route route, const serve::ServedModel& model,
                                    const Defaults& defaults);

// For Request::top_logprobs.
std::optional<int> read_chat_logprobs(const json::Value& body);
void write_chat_logprobs(json::Writer& out, const text::Tokenizer& tokenizer, std::span<const Choice> tokens);

}  // namespace strata::api
