// The table of routes, and the thread that each runs on.
//
// A GET is answered on the loop's thread. A POST's body may be large, so it is parsed and tokenised, and its
// grammar compiled, on the pool. Whatever a route throws becomes its error response.
#pragma once

#include "daemon/http/exchange.h"
#include "daemon/loop/lane.h"
#include "daemon/loop/loop.h"
#include "engine/engine.h"

namespace strata {

// Lives on the loop's thread.
class Router {
 public:
  // The engine is not used before the loop runs, and must outlive that run.
  Router(Engine& engine, Loop& loop);

  [[nodiscard]] http::Handler handler();

 private:
  void serve(http::Request request, const http::Exchange& exchange);

  Engine& engine_;
  Loop& loop_;
  Lane huge_requests_;
  Lane generating_requests_;
};

}  // namespace strata
