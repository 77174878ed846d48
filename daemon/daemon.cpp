#include "daemon/daemon.h"

#include <csignal>
#include <utility>

#include "daemon/systemd/notify.h"
#include "engine/base/log.h"
#include "engine/base/units.h"

namespace strata::daemon {
namespace {

constexpr std::chrono::milliseconds kLoadingReportPeriod{1000};
// How long systemd should wait after the loading has last advanced.
constexpr std::chrono::seconds kLoadingTimeout{90};
// How long the last step and the unloading of the model may take.
constexpr std::chrono::seconds kStopTimeout{10};
// How long clients have to read their last reply once the engine has stopped.
constexpr std::chrono::milliseconds kGrace{2000};

// Only the default socket's folder is created. A missing folder that the user named is probably a typing
// error.
const std::filesystem::path& prepare_socket_path(const settings::Settings& settings) {
  if (settings.origin("socket") != settings::Origin::built_in) return settings.socket;
  std::error_code error;
  std::filesystem::create_directories(settings.socket.parent_path(), error);
  if (error) {
    throw Error("cannot create the folder for {}: {}; choose another path with --socket",
                settings.socket.string(), error.message());
  }
  return settings.socket;
}

std::string summary(const serve::EngineStatus& status, const settings::Settings& settings) {
  if (status.phase == serve::LoadStatus::Phase::loaded) {
    return fmt::format("serving {} on {}, with a context of {} tokens", status.model->name,
                       status.activity.backend.device(), status.model->context.load());
  }
  if (status.phase != serve::LoadStatus::Phase::loading)
    return fmt::format("{} is unloaded until the next request", status.model->name);
  std::string text =
      fmt::format("loading {}", (status.model ? status.model->path : settings.model).filename().string());
  if (status.total_bytes == 0) return text;
  return fmt::format("{}: {} of {}", text, format_bytes(status.loaded_bytes),
                     format_bytes(status.total_bytes));
}

std::string unreadable(const serve::EngineStatus& status, const settings::Settings& settings) {
  return fmt::format(
      "the experts of {} cannot be read any more: a mapped file was truncated, or the disk failed; restore "
      "the file",
      (status.model ? status.model->path : settings.model).native());
}

}  // namespace

Daemon::Daemon(const settings::Settings& settings, std::function<settings::Settings()> read_settings,
               const CpuPlan& cpus, const std::optional<ActivatedSocket>& activated)
    : settings_(settings),
      interrupt_(loop_, SIGINT, [this] { begin_stop({}); }),
      terminate_(loop_, SIGTERM, [this] { begin_stop(engine_.settings().drain); }),
      hang_up_(loop_, SIGHUP, [this] { reload(); }),
      sigbus_handler_(loop_, [this] { engine_.abandon(unreadable(engine_.status(), settings_)); }),
      router_(engine_, loop_),
      server_(loop_, claim_socket(activated), router_.handler()),
      tcp_(listen_on_tcp()),
      loading_reports_(loop_, [this] { report_loading(); }),
      drain_over_(loop_, [this] { on_drain_over(); }),
      stop_overdue_(loop_, [this] { on_stop_overdue(); }),
      watchdog_(loop_, engine_),
      engine_(settings, cpus, engine_observer(), {std::move(read_settings)}) {
  hang_up_.let_loop_end();
  if (tcp_) router_.set_url(tcp_->url());
  loop_.start_pool(cpus.housekeeping);
  // Under socket activation a client has started the daemon by connecting, so it waits and gets no 503.
  if (activated) router_.hold();
}

DaemonExit Daemon::run() {
  report();
  loop_.run();
  return exit_;
}

Descriptor Daemon::claim_socket(const std::optional<ActivatedSocket>& activated) {
  return activated ? activated->share() : socket_file_.emplace(prepare_socket_path(settings_)).take_socket();
}

std::optional<TcpListener> Daemon::listen_on_tcp() {
  if (settings_.listen.empty()) return std::nullopt;
  return std::optional<TcpListener>(std::in_place, loop_, settings_, router_.handler());
}

serve::EngineObserver Daemon::engine_observer() {
  return {.ready = [this] { loop_.post([this] { on_ready(); }); },
          .stopped =
              [this](const std::optional<std::string>& failure) {
                loop_.post([this, failure] { on_engine_stopped(failure); });
              },
          .phase_changed = [this] { loop_.post([this] { report(); }); }};
}

void Daemon::report() {
  if (stopping_) return;
  const serve::EngineStatus status = engine_.status();
  notify::status(summary(status, settings_));
  status.phase == serve::LoadStatus::Phase::loading ? loading_reports_.start(kLoadingReportPeriod)
                                                    : loading_reports_.stop();
}

void Daemon::report_loading() {
  report();
  const std::optional<uint64_t> heartbeat = engine_.heartbeat();
  if (!exit_.was_ready && std::exchange(loading_heartbeat_, heartbeat) != heartbeat)
    notify::extend_timeout(kLoadingTimeout);
}

void Daemon::on_ready() {
  exit_.was_ready = true;
  router_.release();
  if (stopping_) return;
  const serve::EngineStatus status = engine_.status();
  log::info("ready in {:.1f} s at {}: {}", status.load_seconds.value_or(0), settings_.socket.string(),
            summary(status, settings_));
  notify::ready();
  watchdog_.start();
  if (reload_due_) reload();
}

// A SIGHUP during the first load is put off until the daemon is ready. The engine logs the result.
void Daemon::reload() {
  reload_due_ = !exit_.was_ready;
  if (reload_due_ || stopping_) return;
  const auto finish = [this](const auto& /*result*/) {
    loop_.post([this] {
      if (!stopping_) notify::ready();
    });
  };
  notify::reloading();
  try {
    engine_.reload_settings({finish, finish});
  } catch (const serve::RequestError& error) {
    log::warning("the configuration is not read again: {}", error.what());
  }
}

// The server goes on until the engine has stopped, so that every request gets its reply or its error.
void Daemon::begin_stop(std::chrono::milliseconds drain) {
  stopping_ = true;
  interrupt_.stop();  // A second signal ends the process at once.
  terminate_.stop();
  loading_reports_.stop();
  if (!socket_file_) server_.stop_listening();  // New clients wait in systemd's socket for the next daemon.
  engine_.drain();
  drain.count() > 0 ? drain_over_.start(drain) : on_drain_over();
  notify::stopping();
  notify::status("stopping");
  notify::extend_timeout(drain + kStopTimeout + 2 * kGrace);
  log::info("stopping");
}

void Daemon::on_drain_over() {
  drain_over_.stop();
  engine_.stop();
  stop_overdue_.start(kStopTimeout);
}

void Daemon::on_stop_overdue() {
  log::warning("the engine is still busy after {} s, and is left behind", kStopTimeout.count());
  exit_.abandoned = true;
  engine_.abandon(std::nullopt);
}

void Daemon::on_engine_stopped(std::optional<std::string> failure) {
  exit_.failure = std::move(failure);
  stopping_ = true;
  interrupt_.stop();
  terminate_.stop();
  for (loop::Timer* timer : {&loading_reports_, &drain_over_, &stop_overdue_}) timer->stop();
  watchdog_.stop();
  router_.release();
  server_.stop(kGrace);
  if (tcp_) tcp_->stop(kGrace);
  socket_file_.reset();
}

}  // namespace strata::daemon
