#include "daemon/daemon.h"

#include <csignal>
#include <utility>

#include "daemon/notify.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

namespace strata {
namespace {

constexpr std::chrono::milliseconds kLoadingReportPeriod{1000};
// For clients to read their last reply once the engine has stopped.
constexpr std::chrono::milliseconds kGrace{2000};

// A folder that the user named and that is missing is more likely a slip than a wish.
const std::filesystem::path& prepare_socket_path(const Settings& settings) {
  if (settings.origin("socket") != Origin::built_in) return settings.socket;
  std::error_code error;
  std::filesystem::create_directories(settings.socket.parent_path(), error);
  if (error) {
    throw Error("cannot create the folder for {}: {}; choose another path with --socket",
                settings.socket.string(), error.message());
  }
  return settings.socket;
}

}  // namespace

Daemon::Daemon(const Settings& settings, const CpuPlan& cpus)
    : settings_(settings),
      interrupt_(loop_, SIGINT, [this] { on_signal(); }),
      terminate_(loop_, SIGTERM, [this] { on_signal(); }),
      router_(engine_, loop_),
      socket_file_(prepare_socket_path(settings)),
      server_(loop_, socket_file_.take_socket(), router_.handler()),
      tcp_(listen_on_tcp()),
      loading_reports_(loop_, [this] { report_loading(); }),
      engine_(settings, cpus, engine_observer()) {
  loop_.start_pool(cpus.housekeeping);
}

void Daemon::run() {
  report_loading();
  loading_reports_.start(kLoadingReportPeriod);
  loop_.run();
  if (failure_) throw Error("{}", *failure_);
}

std::optional<TcpListener> Daemon::listen_on_tcp() {
  if (settings_.listen.empty()) return std::nullopt;
  return std::optional<TcpListener>(std::in_place, loop_, settings_, router_.handler());
}

EngineObserver Daemon::engine_observer() {
  return {.ready = [this] { loop_.post([this] { on_ready(); }); },
          .stopped =
              [this](const std::optional<std::string>& failure) {
                loop_.post([this, failure] { on_engine_stopped(failure); });
              }};
}

void Daemon::report_loading() {
  const EngineStatus status = engine_.status();
  std::string text = fmt::format("loading {}", settings_.model.filename().string());
  if (status.total_bytes > 0) {
    text += fmt::format(": {} of {}", format_bytes(status.loaded_bytes), format_bytes(status.total_bytes));
  }
  notify::status(text);
}

void Daemon::on_ready() {
  loading_reports_.stop();
  const EngineStatus status = engine_.status();
  const std::string text = fmt::format("serving {} on {}, with a context of {} tokens", status.model->name,
                                       status.activity.backend.device, status.model->context);
  log::info("ready in {:.1f} s at {}: {}", status.load_seconds.value_or(0), settings_.socket.string(), text);
  notify::status(text);
  notify::ready();
}

// The server goes on until the engine has stopped, so that every request gets its error.
void Daemon::on_signal() {
  interrupt_.stop();  // A second signal ends the process at once.
  terminate_.stop();
  engine_.stop();
  notify::stopping();
  log::info("stopping");
}

void Daemon::on_engine_stopped(std::optional<std::string> failure) {
  failure_ = std::move(failure);
  interrupt_.stop();
  terminate_.stop();
  loading_reports_.stop();
  server_.stop(kGrace);
  if (tcp_) tcp_->stop(kGrace);
}

}  // namespace strata
