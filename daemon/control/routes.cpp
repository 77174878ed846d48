#include "daemon/control/routes.h"

#include "daemon/control/reports.h"

namespace strata::control {
namespace {

void status(const Visit& visit) { visit.exchange.respond({.body = status_report(visit.engine.status())}); }

void threads(const Visit& visit) { visit.exchange.respond({.body = threads_report(visit.engine.cpus())}); }

constexpr Route kRoutes[] = {
    {"GET", "/control/status", status},
    {"GET", "/control/threads", threads},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace strata::control
