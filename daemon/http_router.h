// The table of routes, and the thread that each runs on.
//
// A GET is answered on the loop's thread. A POST's body may be large, so it is parsed and tokenised, and its
// grammar compiled, on the pool. Whatever a route throws becomes its error response.
#pragma once

#include <list>
#include <optional>
#include <string>
#include <utility>

#include "daemon/http/exchange.h"
#include "daemon/loop/loop.h"
#include "daemon/loop/serial_queue.h"
#include "daemon/request_log.h"
#include "engine/serve/engine.h"

namespace strata::daemon {

// Lives on the loop's thread.
class HttpRouter {
 public:
  // The engine is not used before the loop runs, and must outlive that run.
  HttpRouter(serve::Engine& engine, loop::Loop& loop);

  [[nodiscard]] http::Handler handler();

  // What the status reports as the TCP address.
  void set_url(std::string url) { url_ = std::move(url); }

  // Between these two calls, a request that needs the model waits for it and does not get a 503.
  void hold() { held_.emplace(); }
  void release();

 private:
  void serve(http::Request request, const http::Exchange& exchange);

  serve::Engine& engine_;
  loop::Loop& loop_;
  loop::SerialQueue huge_requests_;
  loop::SerialQueue generating_requests_;
  RequestLog log_;
  std::optional<std::string> url_;
  std::optional<std::list<std::pair<http::Request, http::Exchange>>> held_;
};

}  // namespace strata::daemon
