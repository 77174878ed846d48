// Submits a call to the engine, and carries its events from the decode thread to the client.
#pragma once

#include "daemon/api/call.h"
#include "daemon/http/exchange.h"
#include "daemon/loop/loop.h"
#include "engine/serve/engine.h"

namespace strata::daemon {

// On the loop's thread. Always answers `exchange`, and cancels the request if the client goes.
void relay(api::Call call, serve::Engine& engine, loop::Loop& loop, const http::Exchange& exchange);

}  // namespace strata::daemon
