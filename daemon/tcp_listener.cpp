#include "daemon/tcp_listener.h"

#include <utility>

#include "daemon/page/page.h"
#include "engine/base/log.h"

namespace strata::daemon {

TcpListener::TcpListener(loop::Loop& loop, const settings::Settings& settings, http::Handler routes)
    : address_(settings.listen),
      access_(settings.listen, address_.is_loopback(), http::read_api_key(settings.api_key_file),
              settings.allowed_origins),
      server_(loop, address_.bind(), behind_gate(std::move(routes)), {}, access_.has_key()) {
  log::info("listening on {}", url());
}

http::Handler TcpListener::behind_gate(http::Handler routes) const {
  routes.screen = [this, refuse = routes.refuse](const http::Request& head) -> std::optional<http::Response> {
    const bool preflight = http::is_preflight(head);
    const auto denial = access_.check(head, /*needs_key=*/!preflight && page::file_for(head) == nullptr);
    if (!denial)
      return preflight ? std::optional(http::Response{.content_type = "text/plain"}) : std::nullopt;
    http::Response response = refuse(head.path, denial->status, denial->message);
    response.note = denial->message;
    return response;
  };
  routes.headers = [this](const http::Request& head) { return access_.cors_headers(head); };
  return routes;
}

}  // namespace strata::daemon
