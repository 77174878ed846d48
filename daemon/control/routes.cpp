#include "daemon/control/routes.h"

#include <unistd.h>

#include <utility>

#include "daemon/api/errors.h"
#include "daemon/control/metrics.h"
#include "daemon/control/reports.h"
#include "engine/json/reader.h"

namespace strata::control {
namespace {

// A change is a few names and values, so the loop's thread can afford to parse it.
constexpr size_t kMaxBodyBytes = 64 * kKiB;
constexpr double kMostCalibrationSeconds = 3600;

// From any thread.
void respond_later(const Visit& visit, http::Response response) {
  visit.loop.post(
      [exchange = visit.exchange, response = std::move(response)] { exchange.respond(response); });
}

auto refuse_later(const Visit& visit) {
  return [visit](const RequestError& error) { respond_later(visit, api::error_response(error)); };
}

std::string settings_in_force(const Engine& engine) {
  return settings_report(engine.settings(), engine.status().activity.backend.notes);
}

Outcome<> answer_with_settings(const Visit& visit) {
  return {[visit] {
            visit.loop.post([visit] { visit.exchange.respond({.body = settings_in_force(visit.engine)}); });
          },
          refuse_later(visit)};
}

void status(const Visit& visit) { visit.exchange.respond({.body = status_report(visit.engine.status())}); }

void threads(const Visit& visit) { visit.exchange.respond({.body = threads_report(visit.engine.cpus())}); }

void settings(const Visit& visit) { visit.exchange.respond({.body = settings_in_force(visit.engine)}); }

void metrics(const Visit& visit) {
  visit.exchange.respond({.body = metrics_report(visit.engine.status()), .content_type = kMetricsType});
}

void residency(const Visit& visit) {
  const auto answer = [visit](const std::vector<LayerResidency>& layers) {
    visit.loop.post([visit, layers, backend = visit.engine.status().activity.backend] {
      visit.exchange.respond({.body = residency_report(backend, layers)});
    });
  };
  visit.engine.read_residency({answer, refuse_later(visit)});
}

void set(const Visit& visit, const json::Value& body) {
  SettingsChange change;
  for (const auto& [name, value] : body.members())
    change.set[std::string(name)] = value.is_text() ? std::string(value.text()) : value.dump();
  if (change.set.empty()) throw Error(R"(there is nothing to set; send {{"NAME": "VALUE"}})");
  visit.engine.change_settings(std::move(change), answer_with_settings(visit));
}

void reset(const Visit& visit, const json::Value& body) {
  SettingsChange change{.reset_all = body["all"].flag_or(false)};
  if (!change.reset_all) {
    for (const json::Value& name : body["names"].items()) change.reset.emplace_back(name.text());
  }
  visit.engine.change_settings(std::move(change), answer_with_settings(visit));
}

void reload(const Visit& visit, const json::Value& /*body*/) {
  const auto answer = [visit](const Reloaded& reloaded) {
    respond_later(visit, {.body = reload_report(reloaded)});
  };
  visit.engine.reload_settings({answer, refuse_later(visit)});
}

void forget_calibration(const Visit& visit, const json::Value& /*body*/) {
  visit.engine.forget_calibration(answer_with_settings(visit));
}

// From any thread.
void send_event(const Visit& visit, std::string_view json, bool last = false) {
  visit.loop.post([exchange = visit.exchange, event = fmt::format("data: {}\n\n", json), last] {
    exchange.send(last ? event + "data: [DONE]\n\n" : event);
    if (last) exchange.end_stream();
  });
}

void calibrate(const Visit& visit, const json::Value& body) {
  CalibrationOrder order{.cancelled = visit.exchange.client_gone()};
  if (body["seconds"]) order.budget_seconds = body["seconds"].number(1, kMostCalibrationSeconds);
  order.progress = [visit](const CalibrationProgress& progress) {
    send_event(visit, json::Writer()
                          .begin_object()
                          .field("progress", progress.fraction)
                          .field("doing", progress.doing)
                          .end()
                          .str());
  };
  order.measured = [visit](const CalibrationResult& result) {
    send_event(visit,
               json::Writer().begin_object().key("result").raw(calibration_report(result)).end().str());
  };
  order.stored.done = [visit](const std::filesystem::path& file) {
    send_event(visit, json::Writer().begin_object().field("stored", file.native()).end().str(), true);
  };
  order.stored.failed = [visit](const RequestError& error) {
    send_event(visit, api::error_response(error).body, true);
  };
  visit.engine.calibrate(std::move(order));
  // Events are posted to this thread, so they come after the headers.
  visit.exchange.begin_stream([] { return ": calibrating\n\n"; });
}

template <auto kServe>
void reading(const Visit& visit) {
  try {
    kServe(visit);
  } catch (const std::exception& error) {
    visit.exchange.respond(api::error_response(error));
  }
}

template <auto kServe>
void changing(const Visit& visit) {
  if (!may_change(visit.peer_uid, ::geteuid())) {
    return visit.exchange.respond(api::refusal(
        403, fmt::format("only root and the daemon's user (uid {}) may change it; try sudo", ::geteuid())));
  }
  try {
    if (visit.body.size() > kMaxBodyBytes) throw Error("the request's body has over {} bytes", kMaxBodyBytes);
    const json::Document body(visit.body.empty() ? "{}" : visit.body, "the request's body");
    if (!body.root().is_object()) body.root().reject("a JSON object");
    kServe(visit, body.root());
  } catch (const std::exception& error) {
    visit.exchange.respond(api::error_response(error));
  }
}

constexpr Route kRoutes[] = {
    {"GET", "/metrics", reading<metrics>},
    {"GET", "/control/status", reading<status>},
    {"GET", "/control/threads", reading<threads>},
    {"GET", "/control/settings", reading<settings>},
    {"GET", "/control/residency", reading<residency>},
    {"POST", "/control/set", changing<set>},
    {"POST", "/control/reset", changing<reset>},
    {"POST", "/control/reload", changing<reload>},
    {"POST", "/control/calibrate", changing<calibrate>},
    {"POST", "/control/forget-calibration", changing<forget_calibration>},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace strata::control
