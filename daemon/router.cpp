#include "daemon/router.h"

#include <algorithm>
#include <utility>
#include <variant>

#include "daemon/api/errors.h"
#include "daemon/api/openai.h"
#include "daemon/api/relay.h"
#include "daemon/api/tokens.h"
#include "daemon/control/reports.h"
#include "engine/base/strings.h"

namespace strata {
namespace {

// A response, or work for the engine.
using Answer = std::variant<http::Response, api::Call>;

Answer answer_with(std::string body) { return http::Response{.body = std::move(body)}; }
Answer answer_with(api::Call call) { return call; }

struct Route {
  std::string_view method;
  std::string_view path;
  Answer (*answer)(const Engine& engine, std::string_view body);
};

// A route that reads a JSON object and needs the model.
template <auto kRead>
Answer from_json(const Engine& engine, std::string_view body) {
  const ServedModel& model = engine.model();
  const json::Document document(body, "the request's body");
  if (!document.root().is_object()) document.root().reject("a JSON object");
  return answer_with(kRead(document.root(), model));
}

Answer health(const Engine& engine, std::string_view /*body*/) {
  static_cast<void>(engine.model());  // Throws while it loads.
  return answer_with(R"({"status":"ok"})");
}

Answer models(const Engine& engine, std::string_view /*body*/) {
  return answer_with(api::list_models(engine.model()));
}

Answer status(const Engine& engine, std::string_view /*body*/) {
  return answer_with(control::status_report(engine.status()));
}

Answer threads(const Engine& engine, std::string_view /*body*/) {
  return answer_with(control::threads_report(engine.cpus()));
}

constexpr Route kRoutes[] = {
    {"GET", "/health", health},
    {"GET", "/v1/models", models},
    {"POST", "/v1/chat/completions", from_json<api::read_chat_completion>},
    {"POST", "/v1/completions", from_json<api::read_completion>},
    {"POST", "/tokenize", from_json<api::tokenize>},
    {"POST", "/detokenize", from_json<api::detokenize>},
    {"GET", "/control/status", status},
    {"GET", "/control/threads", threads},
};

http::Response no_such_route(std::string_view path) {
  std::string message = fmt::format("there is no route {}; there are", printable(path));
  for (const Route& known : kRoutes) message += fmt::format(" {}", known.path);
  return api::refusal(404, message);
}

http::Response wrong_method(const Route& found, std::string_view method) {
  http::Response response =
      api::refusal(405, fmt::format("{} takes {}, not {}", found.path, found.method, printable(method)));
  response.headers = fmt::format("Allow: {}\r\n", found.method == "GET" ? "GET, HEAD" : found.method);
  return response;
}

Answer try_answer(const Route& found, const Engine& engine, std::string_view body) {
  try {
    return found.answer(engine, body);
  } catch (const std::exception& error) {
    return api::error_response(error);
  }
}

void deliver(Answer answer, const http::Exchange& exchange, Engine& engine, Loop& loop) {
  if (auto* call = std::get_if<api::Call>(&answer))
    return api::relay(std::move(*call), engine, loop, exchange);
  exchange.respond(std::get<http::Response>(std::move(answer)));
}

}  // namespace

void route(http::Request request, const http::Exchange& exchange, Engine& engine, Loop& loop) {
  const Route* found = std::ranges::find(kRoutes, request.path, &Route::path);
  if (found == std::end(kRoutes)) return exchange.respond(no_such_route(request.path));
  if (request.method == "HEAD" ? found->method != "GET" : request.method != found->method) {
    return exchange.respond(wrong_method(*found, request.method));
  }
  if (found->method == "GET") return deliver(try_answer(*found, engine, {}), exchange, engine, loop);

  loop.offload([found, body = std::move(request.body), exchange, &engine, &loop]() -> Task {
    if (exchange.client_gone().stop_requested()) return [] {};
    return [answer = try_answer(*found, engine, body), exchange, &engine, &loop]() mutable {
      deliver(std::move(answer), exchange, engine, loop);
    };
  });
}

}  // namespace strata
