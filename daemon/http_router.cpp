#include "daemon/http_router.h"

#include <algorithm>
#include <charconv>
#include <type_traits>
#include <utility>
#include <variant>

#include "daemon/api/anthropic.h"
#include "daemon/api/errors.h"
#include "daemon/api/ollama.h"
#include "daemon/api/openai.h"
#include "daemon/api/tokens.h"
#include "daemon/control/routes.h"
#include "daemon/heap_meter.h"
#include "daemon/page/page.h"
#include "daemon/relay.h"
#include "engine/base/strings.h"

namespace strata::daemon {
namespace {

// Parsing a larger body can take seconds, and many times its size in memory.
constexpr size_t kHugeBodyBytes = 2 * kMiB;

// Room for the longest context as token ids, twice.
constexpr size_t kMaxBodyValues = size_t{1} << 21;

// A response, or work for the engine.
using Answer = std::variant<http::Response, api::Call>;

Answer answer_with(std::string body) { return http::Response{.body = std::move(body)}; }

struct ApiRoute {
  std::string_view method;
  std::string_view path;
  Answer (*answer)(const serve::Engine& engine, const http::Request& request);
  bool generates = false;
};

std::string percent_decoded(std::string_view text) {
  std::string plain;
  for (size_t at = 0; at < text.size(); ++at) {
    const std::string_view digits = text.substr(at + 1, 2);
    uint8_t byte = 0;
    const bool escaped = text[at] == '%' && digits.size() == 2 &&
                         std::from_chars(digits.begin(), digits.end(), byte, 16).ptr == digits.end();
    plain += escaped ? static_cast<char>(byte) : text[at];
    at += escaped ? 2 : 0;
  }
  return plain;
}

// A route that reads a JSON object, and needs the model that it names.
template <auto kRead>
Answer from_json(const serve::Engine& engine, const http::Request& request) {
  engine.require_ready();
  const json::Document document = json::Document::request(request.body, kMaxBodyValues);
  const json::Value name = document.root()["model"];
  std::shared_ptr<serve::OpenModel> model = engine.model(name.is_text() ? name.text() : "");
  auto read = [&] {
    if constexpr (std::is_invocable_v<decltype(kRead), json::Value, serve::ServedModel>) {
      return kRead(document.root(), *model);
    } else {
      const json::Value salt = document.root()["cache_salt"];
      const std::string client = fmt::format("{}\n{}", request.client, salt.is_text() ? salt.text() : "");
      return kRead(document.root(), *model, api::Defaults{engine.settings().requests, client});
    }
  }();
  if constexpr (std::is_same_v<decltype(read), api::Call>) {
    read.model = std::move(model);
    return read;
  } else {
    return answer_with(std::move(read));
  }
}

Answer health(const serve::Engine& engine, const http::Request& /*request*/) {
  engine.require_ready();
  return answer_with(R"({"status":"ok"})");
}

Answer models(const serve::Engine& engine, const http::Request& /*request*/) {
  return answer_with(api::list_models(engine.models()));
}

constexpr std::string_view kModelsFolder = "/v1/models/";

Answer one_model(const serve::Engine& engine, const http::Request& request) {
  const auto model = engine.model(percent_decoded(request.path.substr(kModelsFolder.size())));
  return answer_with(api::describe_model(serve::listing_of(*model)));
}

Answer ollama_tags(const serve::Engine& engine, const http::Request& /*request*/) {
  return answer_with(api::ollama_tags(engine.models()));
}

Answer ollama_show(const serve::Engine& engine, const http::Request& request) {
  const json::Document document = json::Document::request(request.body, kMaxBodyValues);
  const std::string_view name = document.root()["model"].text_or("");
  return answer_with(
      api::ollama_show(*engine.model(name.empty() ? document.root()["name"].text_or("") : name)));
}

Answer ollama_ps(const serve::Engine& engine, const http::Request& /*request*/) {
  return answer_with(api::ollama_ps(engine.status()));
}

Answer ollama_version(const serve::Engine& /*engine*/, const http::Request& /*request*/) {
  return answer_with(api::ollama_version());
}

constexpr std::string_view kAnyModel = "/v1/models/NAME";

constexpr ApiRoute kRoutes[] = {
    {"GET", "/", health},
    {"GET", "/health", health},
    {"GET", "/v1/models", models},
    {"GET", kAnyModel, one_model},
    {"POST", "/v1/chat/completions", from_json<api::read_chat_completion>, true},
    {"POST", "/v1/completions", from_json<api::read_completion>, true},
    {"POST", "/v1/responses", from_json<api::read_response>, true},
    {"POST", "/v1/responses/input_tokens", from_json<api::count_response_tokens>},
    {"POST", "/v1/messages", from_json<api::read_messages>, true},
    {"POST", "/v1/messages/count_tokens", from_json<api::count_message_tokens>},
    {"POST", "/tokenize", from_json<api::tokenize>},
    {"POST", "/detokenize", from_json<api::detokenize>},
    {"POST", "/api/chat", from_json<api::read_ollama_chat>, true},
    {"POST", "/api/generate", from_json<api::read_ollama_generate>, true},
    {"GET", "/api/tags", ollama_tags},
    {"POST", "/api/show", ollama_show},
    {"GET", "/api/ps", ollama_ps},
    {"GET", "/api/version", ollama_version},
};

http::Response refusal_at(std::string_view path, int status, std::string_view message) {
  return api::refusal(status, message, api::error_form_at(path));
}

http::Response no_such_route(std::string_view path) {
  std::string message = fmt::format("there is no route {}; the API has", printable(path));
  for (const ApiRoute& known : kRoutes) message += fmt::format(" {}", known.path);
  return refusal_at(path, 404, message);
}

// Answers a request that uses another method than `method`.
bool refuse_other_methods(std::string_view method, const http::Request& request,
                          const http::Exchange& exchange) {
  if (request.method == method || (request.method == "HEAD" && method == "GET")) return false;
  http::Response response = refusal_at(
      request.path, 405,
      fmt::format("{} takes {}, not {}", printable(request.path), method, printable(request.method)));
  response.headers = fmt::format("Allow: {}\r\n", method == "GET" ? "GET, HEAD" : method);
  exchange.respond(std::move(response));
  return true;
}

void serve_control(http::Request request, const http::Exchange& exchange, serve::Engine& engine,
                   loop::Loop& loop, const std::optional<std::string>& url) {
  if (exchange.peer().tcp && request.path.starts_with("/control/")) {
    return exchange.respond(api::refusal(404, "control routes are served on the Unix socket only"));
  }
  const std::span<const control::Route> routes = control::routes();
  const auto found = std::ranges::find(routes, request.path, &control::Route::path);
  if (found == routes.end()) return exchange.respond(no_such_route(request.path));
  if (refuse_other_methods(found->method, request, exchange)) return;
  found->serve({std::move(request.body), exchange, engine, loop, url});
}

// Probes, reports and the operator's commands. None of them waits in the engine's queue.
bool is_urgent(const http::Request& head, const http::Peer& peer) {
  return head.method == "GET" || head.method == "HEAD" ||
         (peer.is_operator && head.path.starts_with("/control/"));
}

Answer try_answer(const ApiRoute& found, const serve::Engine& engine, const http::Request& request) {
  try {
    if (found.method == "GET") return found.answer(engine, request);
    const auto ram = std::make_shared<RamLease>(engine.lease_ram());
    const HeapMeter meter(*ram);
    Answer answer = found.answer(engine, request);
    if (auto* call = std::get_if<api::Call>(&answer)) call->ram = ram;
    return answer;
  } catch (const std::exception& error) {
    return api::error_response(error, api::error_form_at(found.path));
  }
}

void deliver(Answer answer, const http::Exchange& exchange, serve::Engine& engine, loop::Loop& loop) {
  if (auto* call = std::get_if<api::Call>(&answer)) return relay(std::move(*call), engine, loop, exchange);
  exchange.respond(std::get<http::Response>(std::move(answer)));
}

}  // namespace

HttpRouter::HttpRouter(serve::Engine& engine, loop::Loop& loop)
    : engine_(engine), loop_(loop), huge_requests_(loop), generating_requests_(loop), log_(loop) {}

http::Handler HttpRouter::handler() {
  return {.serve = [this](http::Request request,
                          const http::Exchange& exchange) { serve(std::move(request), exchange); },
          .refuse = refusal_at,
          .is_urgent = is_urgent,
          .ended = [this](const http::Outcome& outcome) { log_.add(outcome); },
          .lease_ram = [this](uint64_t assured_bytes) { return engine_.lease_ram(assured_bytes); }};
}

void HttpRouter::release() {
  auto held = std::exchange(held_, std::nullopt);
  if (!held) return;
  for (auto& [request, exchange] : *held) serve(std::move(request), exchange);
}

void HttpRouter::serve(http::Request request, const http::Exchange& exchange) {
  if (const page::File* file = page::file_for(request)) return exchange.respond(page::response_with(*file));
  const std::string_view path = request.path.starts_with(kModelsFolder) ? kAnyModel : request.path;
  const ApiRoute* found = std::ranges::find(kRoutes, path, &ApiRoute::path);
  if (found == std::end(kRoutes)) return serve_control(std::move(request), exchange, engine_, loop_, url_);
  if (refuse_other_methods(found->method, request, exchange)) return;
  if (held_ && found->answer != health) {
    held_->remove_if([](const auto& held) { return held.second.client_gone().stop_requested(); });
    held_->emplace_back(std::move(request), exchange);
    return;
  }
  if (found->answer == health) return deliver(try_answer(*found, engine_, request), exchange, engine_, loop_);

  request.client = exchange.peer().identity;
  const bool huge = request.body.size() > kHugeBodyBytes;
  auto work = [this, found, request = std::move(request), exchange]() -> loop::Task {
    if (exchange.client_gone().stop_requested()) return [] {};
    return [this, answer = try_answer(*found, engine_, request), exchange]() mutable {
      deliver(std::move(answer), exchange, engine_, loop_);
    };
  };
  // Huge bodies and generating requests, whose grammars may compile slowly, each get one thread of the pool.
  // So a token count always finds a free thread.
  if (huge) return huge_requests_.offload(std::move(work));
  if (found->generates) return generating_requests_.offload(std::move(work));
  loop_.offload(std::move(work));
}

}  // namespace strata::daemon
