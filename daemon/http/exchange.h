// A route's side of one request: the means to answer it, now or later.
//
// Answer once, with respond(), or with begin_stream(), any number of send() and end_stream(). All do nothing
// once the client has gone. Any thread may hold a copy, but only the loop's thread may answer.
#pragma once

#include <functional>
#include <memory>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "daemon/http/message.h"

namespace strata::http {

class Connection;

class Exchange {
 public:
  Exchange(std::weak_ptr<Connection> connection, std::stop_token client_gone)
      : connection_(std::move(connection)), client_gone_(std::move(client_gone)) {}

  void respond(Response response) const;

  // Sends the headers of server-sent events at once. `keep_alive` is what fills a long silence.
  void begin_stream(std::string keep_alive) const;
  void send(std::string_view events) const;
  void end_stream() const;

  [[nodiscard]] const std::stop_token& client_gone() const { return client_gone_; }

 private:
  std::weak_ptr<Connection> connection_;
  std::stop_token client_gone_;
};

// What a server asks of the routes, on the loop's thread. Neither may throw.
struct Handler {
  std::function<void(Request, const Exchange&)> serve;
  // The response to a client that breaks the protocol or a limit.
  std::function<Response(int status, std::string_view message)> refuse;
};

}  // namespace strata::http
