// What the three chat dialects read from a request, and how that becomes the engine's Request.
#pragma once

#include <optional>

#include "daemon/api/attachments.h"
#include "daemon/api/call.h"
#include "daemon/api/tool_set.h"
#include "engine/base/json/reader.h"
#include "engine/serve/engine.h"

namespace strata::api {

struct Conversation {
  // Thinks as the server's defaults say, until the request says otherwise.
  Conversation(const serve::ServedModel& model, const Defaults& server_defaults);

  Defaults defaults;
  text::Chat chat;  // Its tools are filled in from the next two.
  Attachments attachments;
  ToolSet tools;
  ToolChoice choice;
  std::optional<grammar::Grammar> format;  // Read once the prompt tells whether reasoning comes first.
  std::optional<int> thinking_budget;
};

// Whether the model thinks, how hard and for how long, in any of the ways in which clients say so. Also the
// template's other variables.
void read_thinking(const json::Value& body, Conversation& conversation);

// If the body asks for that, makes the last message the start of the reply. `by_default` applies to a last
// message of the assistant's that has no calls, if the body is silent.
void read_continuation(const json::Value& body, bool by_default, text::Chat& chat);

Omissions read_omissions(const json::Value& body, const Conversation& conversation);

// Renders and tokenises the prompt, compiles the constraint, and adds the options that `body` has.
serve::Request make_request(Conversation& conversation, const json::Value& body,
                            const serve::ServedModel& model);

int count_tokens(Conversation conversation, const json::Value& body, const serve::ServedModel& model);

}  // namespace strata::api
