// Failures in OpenAI's form: {"error": {"message": ..., "type": ..., "param": ..., "code": ...}}.
#pragma once

#include <exception>
#include <string_view>

#include "daemon/http/message.h"

namespace strata::api {

// A RequestError gets its kind's status. Any other Error is the client's fault, and anything else is ours.
http::Response error_response(const std::exception& error);

http::Response refusal(int status, std::string_view message);

}  // namespace strata::api
