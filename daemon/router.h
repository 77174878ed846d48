// The table of routes, and the thread that each runs on.
//
// A GET is answered on the loop's thread. A POST's body may be large, so it is parsed and tokenised on the
// pool. Whatever a route throws becomes its error response.
#pragma once

#include "daemon/http/exchange.h"
#include "daemon/loop/loop.h"
#include "engine/engine.h"

namespace strata {

// On the loop's thread. The engine must outlive the loop's run.
void route(http::Request request, const http::Exchange& exchange, Engine& engine, Loop& loop);

}  // namespace strata
