// The routes for operators: everything under /control/, /metrics and /page/residency. See docs/control.md.
//
// The router finds a route here by its path, checks the method, and keeps /control/ off TCP. The rest is
// done here: who may change things, which thread does the work, and the answer, errors included.
#pragma once

#include <optional>
#include <span>
#include <string>
#include <string_view>

#include "daemon/http/exchange.h"
#include "daemon/loop/loop.h"
#include "engine/serve/engine.h"

namespace strata::control {

// One request to one of these routes. The engine and the loop must outlive the loop's run.
struct ControlRequest {
  std::string body;
  http::Exchange exchange;
  serve::Engine& engine;
  loop::Loop& loop;
  std::optional<std::string> url;  // of the TCP listener
};

struct Route {
  std::string_view method;
  std::string_view path;  // No two routes share one.
  // Call it on the loop's thread. It neither waits nor throws, and answers now or later.
  void (*serve)(const ControlRequest& request);
};

std::span<const Route> routes();

}  // namespace strata::control
