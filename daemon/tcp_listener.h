// The API on the TCP address that the `listen` setting names. Lives on the loop's thread.
#pragma once

#include <chrono>
#include <string>

#include "daemon/http/access_check.h"
#include "daemon/http/server.h"
#include "daemon/http/tcp_socket.h"
#include "engine/settings/settings.h"

namespace strata::daemon {

class TcpListener {
 public:
  // Listens at once. An Error if it cannot, or if it needs a key and has none.
  TcpListener(loop::Loop& loop, const settings::Settings& settings, http::Handler routes);

  // With the port that is really bound.
  [[nodiscard]] std::string url() const { return "http://" + address_.text(); }

  void stop(std::chrono::milliseconds grace) { server_.stop(grace); }

 private:
  [[nodiscard]] http::Handler behind_gate(http::Handler routes) const;

  http::TcpAddress address_;
  http::AccessCheck
      access_;  // It precedes the server, so that a missing key is refused before the port is bound.
  http::Server server_;
};

}  // namespace strata::daemon
