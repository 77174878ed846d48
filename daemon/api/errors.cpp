#include "daemon/api/errors.h"

#include <optional>

#include "engine/generate/request.h"
#include "engine/json/writer.h"

namespace strata::api {
namespace {

using OptionalText = std::optional<std::string_view>;

http::Response response(int status, std::string_view message, OptionalText param, OptionalText code) {
  const char* type = status >= 500   ? "server_error"
                     : status == 429 ? "rate_limit_error"
                                     : "invalid_request_error";
  json::Writer out;
  out.begin_object().key("error").begin_object();
  out.field("message", message).field("type", type).field("param", param).field("code", code);
  out.end().end();
  return {.status = status,
          .body = out.take(),
          .headers = status == 429 || status == 503 ? "Retry-After: 1\r\n" : ""};
}

http::Response response(const RequestError& error) {
  const OptionalText param = error.field().empty() ? std::nullopt : OptionalText(error.field());
  switch (error.kind()) {
    case RequestError::Kind::invalid:
      return response(400, error.what(), param, std::nullopt);
    case RequestError::Kind::context_overflow:
      return response(400, error.what(), param, "context_length_exceeded");
    case RequestError::Kind::queue_full:
      return response(429, error.what(), param, "queue_full");
    case RequestError::Kind::unavailable:
      return refusal(503, error.what());
    case RequestError::Kind::internal:
      break;
  }
  return refusal(500, error.what());
}

}  // namespace

http::Response error_response(const std::exception& error) {
  if (const auto* known = dynamic_cast<const RequestError*>(&error)) return response(*known);
  return refusal(dynamic_cast<const Error*>(&error) != nullptr ? 400 : 500, error.what());
}

http::Response refusal(int status, std::string_view message) {
  return response(status, message, std::nullopt, std::nullopt);
}

}  // namespace strata::api
