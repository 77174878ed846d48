#include "daemon/control/routes.h"

#include <unistd.h>

#include <set>
#include <utility>

#include "daemon/api/errors.h"
#include "daemon/control/metrics.h"
#include "daemon/control/reports.h"
#include "engine/base/json/reader.h"
#include "engine/settings/lookup.h"

namespace strata::control {
namespace {

// A change is a few names and values, so the loop's thread can afford to parse it.
constexpr size_t kMaxBodyBytes = 64 * kKiB;
constexpr double kMostCalibrationSeconds = 3600;

// Any thread may call it.
void respond_later(const ControlRequest& request, http::Response response) {
  request.loop.post(
      [exchange = request.exchange, response = std::move(response)] { exchange.respond(response); });
}

auto refuse_later(const ControlRequest& request) {
  return [request](const serve::RequestError& error) { respond_later(request, api::error_response(error)); };
}

std::string settings_in_force(const serve::Engine& engine) {
  return settings_report(engine.settings(), engine.status().activity.backend.notes);
}

serve::Callbacks<> answer_with_settings(const ControlRequest& request) {
  return {[request] {
            request.loop.post(
                [request] { request.exchange.respond({.body = settings_in_force(request.engine)}); });
          },
          refuse_later(request)};
}

void status(const ControlRequest& request) {
  request.exchange.respond({.body = status_report(request.engine.status(), request.url)});
}

void threads(const ControlRequest& request) {
  request.exchange.respond({.body = threads_report(request.engine.cpus())});
}

void settings(const ControlRequest& request) {
  request.exchange.respond({.body = settings_in_force(request.engine)});
}

void metrics(const ControlRequest& request) {
  request.exchange.respond({.body = metrics_report(request.engine.status()), .content_type = kMetricsType});
}

// Not for everyone, since the experts that a step has used tell much about its tokens.
void answer_with_residency(const ControlRequest& request) {
  const auto answer = [request](const std::vector<backend::LayerResidency>& layers) {
    request.loop.post([request, layers, backend = request.engine.status().activity.backend] {
      request.exchange.respond({.body = residency_report(backend, layers)});
    });
  };
  request.engine.read_residency({answer, refuse_later(request)});
}

void residency(const ControlRequest& request, const json::Value& /*body*/) { answer_with_residency(request); }

// The daemon's user could read its memory anyway.
void page_residency(const ControlRequest& request) {
  const http::Peer& peer = request.exchange.peer();
  if (peer.is_operator || peer.is_own_user) return answer_with_residency(request);
  request.exchange.respond(
      api::refusal(403,
                   "the experts in use tell about prompts, so only the daemon's own user sees them, on "
                   "loopback without a key; try `sudo stratactl residency`"));
}

void set(const ControlRequest& request, const json::Value& body) {
  settings::SettingsChange change;
  std::set<const settings::Setting*> seen;
  for (const auto& [name, value] : body.members()) {
    const settings::Setting& setting = settings::setting_named(name);
    if (!seen.insert(&setting).second) throw Error("{} is given twice", setting.name);
    change.set[std::string(name)] = value.is_text() ? std::string(value.text()) : value.dump();
  }
  if (change.set.empty()) throw Error(R"(there is nothing to set; send {{"NAME": "VALUE"}})");
  request.engine.change_settings(std::move(change), answer_with_settings(request));
}

void reset(const ControlRequest& request, const json::Value& body) {
  settings::SettingsChange change{.reset_all = body["all"].flag_or(false)};
  if (!change.reset_all) {
    for (const json::Value& name : body["names"].items()) change.reset.emplace_back(name.text());
  }
  request.engine.change_settings(std::move(change), answer_with_settings(request));
}

void reload(const ControlRequest& request, const json::Value& /*body*/) {
  const auto answer = [request](const settings::Reloaded& reloaded) {
    respond_later(request, {.body = reload_report(reloaded)});
  };
  request.engine.reload_settings({answer, refuse_later(request)});
}

void unload(const ControlRequest& request, const json::Value& /*body*/) {
  const auto answer = [request] { request.loop.post([request] { status(request); }); };
  request.engine.unload({answer, refuse_later(request)});
}

void forget_calibration(const ControlRequest& request, const json::Value& /*body*/) {
  request.engine.forget_calibration(answer_with_settings(request));
}

// Any thread may call it.
void send_event(const ControlRequest& request, std::string_view json, bool last = false) {
  request.loop.post([exchange = request.exchange, event = fmt::format("data: {}\n\n", json), last] {
    exchange.send(last ? event + "data: [DONE]\n\n" : event);
    if (last) exchange.end_stream();
  });
}

void calibrate(const ControlRequest& request, const json::Value& body) {
  serve::CalibrationCall call{.cancelled = request.exchange.client_gone()};
  if (body["seconds"]) call.budget_seconds = body["seconds"].number(1, kMostCalibrationSeconds);
  call.progress = [request](const serve::CalibrationProgress& progress) {
    send_event(request, json::Writer()
                            .begin_object()
                            .field("progress", progress.fraction)
                            .field("doing", progress.doing)
                            .end()
                            .str());
  };
  call.measured = [request](const serve::CalibrationResult& result) {
    send_event(request,
               json::Writer().begin_object().key("result").raw(calibration_report(result)).end().str());
  };
  call.stored.done = [request](const std::filesystem::path& file) {
    send_event(request, json::Writer().begin_object().field("stored", file.native()).end().str(), true);
  };
  call.stored.failed = [request](const serve::RequestError& error) {
    send_event(request, api::error_response(error).body, true);
  };
  request.engine.calibrate(std::move(call));
  // The events are posted to this thread, so none can be sent before these headers.
  request.exchange.begin_stream([] { return ": calibrating\n\n"; });
}

template <auto kServe>
void read_only(const ControlRequest& request) {
  try {
    kServe(request);
  } catch (const std::exception& error) {
    request.exchange.respond(api::error_response(error));
  }
}

template <auto kServe>
void privileged(const ControlRequest& request) {
  if (!request.exchange.peer().is_operator) {
    return request.exchange.respond(api::refusal(
        403, fmt::format("only root and the daemon's user (uid {}) may do that; try sudo", ::geteuid())));
  }
  try {
    if (request.body.size() > kMaxBodyBytes)
      throw Error("the request's body has over {} bytes", kMaxBodyBytes);
    const json::Document body =
        json::Document::request(request.body.empty() ? "{}" : request.body, kMaxBodyBytes);
    kServe(request, body.root());
  } catch (const std::exception& error) {
    request.exchange.respond(api::error_response(error));
  }
}

constexpr Route kRoutes[] = {
    {"GET", "/metrics", read_only<metrics>},
    {"GET", "/page/residency", read_only<page_residency>},
    {"GET", "/control/status", read_only<status>},
    {"GET", "/control/threads", read_only<threads>},
    {"GET", "/control/settings", read_only<settings>},
    {"GET", "/control/residency", privileged<residency>},
    {"POST", "/control/set", privileged<set>},
    {"POST", "/control/reset", privileged<reset>},
    {"POST", "/control/reload", privileged<reload>},
    {"POST", "/control/unload", privileged<unload>},
    {"POST", "/control/calibrate", privileged<calibrate>},
    {"POST", "/control/forget-calibration", privileged<forget_calibration>},
};

}  // namespace

std::span<const Route> routes() { return kRoutes; }

}  // namespace strata::control
