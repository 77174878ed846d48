// A route's side of one request: the means to answer it, now or later.
//
// Answer once, with respond(), or with begin_stream(), any number of send() and end_stream(). All do nothing
// once the client has gone. Any thread may hold a copy, but only the loop's thread may answer.
#pragma once

#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>
#include <utility>

#include "daemon/http/message.h"
#include "daemon/http/peer.h"
#include "engine/base/platform/request_ram.h"

namespace strata::http {

class Connection;

// Makes the event that fills a long silence in a stream.
using KeepAlive = std::function<std::string()>;

class Exchange {
 public:
  Exchange(std::weak_ptr<Connection> connection, std::stop_token client_gone, Peer peer)
      : connection_(std::move(connection)), client_gone_(std::move(client_gone)), peer_(std::move(peer)) {}

  void respond(Response response) const;

  // Sends the headers at once.
  void begin_stream(KeepAlive keep_alive, const char* content_type = kEventStream) const;
  void send(std::string_view events) const;
  void end_stream() const;
  // Closes the connection, so that the client cannot take the stream for whole.
  void cut_off() const;

  // Replaces what the log will say beside the status. Call it before the answer ends.
  void note(std::string text) const;

  [[nodiscard]] const std::stop_token& client_gone() const { return client_gone_; }
  [[nodiscard]] const Peer& peer() const { return peer_; }

 private:
  std::weak_ptr<Connection> connection_;
  std::stop_token client_gone_;
  Peer peer_;
};

// What a server asks of the routes, on the loop's thread. None may throw.
struct Handler {
  std::function<void(Request, const Exchange&)> serve;
  // The response to a client that breaks the protocol or a limit. `path` is empty if none has come.
  std::function<Response(std::string_view path, int status, std::string_view message)> refuse;
  // If set, sees each request before its body is read, and may answer in place of `serve`.
  std::function<std::optional<Response>(const Request& head)> screen;
  // If set, says whether a request is served even when all connections are in use.
  std::function<bool(const Request& head, const Peer& peer)> is_urgent;
  // If set, gives header lines for whatever answers the request.
  std::function<std::string(const Request& head)> headers;
  // If set, hears of each request's end.
  std::function<void(const Outcome&)> ended;
  // For the bodies of requests, and for what their clients have yet to read.
  std::function<RamLease(uint64_t assured_bytes)> lease_ram = [](uint64_t) { return RamLease(); };
};

}  // namespace strata::http
