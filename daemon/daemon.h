// The daemon's life: it listens, loads the model, serves, and stops on a signal or a fault.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <string>

#include "daemon/activation.h"
#include "daemon/http/server.h"
#include "daemon/http/socket_file.h"
#include "daemon/loop/loop.h"
#include "daemon/page_trap.h"
#include "daemon/router.h"
#include "daemon/tcp_listener.h"
#include "daemon/watchdog.h"
#include "engine/engine.h"
#include "engine/settings/settings.h"

namespace strata {

struct Ending {
  std::optional<std::string> failure;  // of the loading, the device or a thread
  bool was_ready = false;
  bool abandoned = false;  // The engine did not stop in time.
};

class Daemon {
 public:
  // Call it on the main thread, once that has the plan's housekeeping mask. Without `activated` it makes its
  // own socket.
  Daemon(const Settings& settings, std::function<Settings()> read_settings, const CpuPlan& cpus,
         const std::optional<ActivatedSocket>& activated);

  // Returns once every client has had its reply. Do not destroy a daemon that has failed or was abandoned:
  // that waits for the engine.
  Ending run();

 private:
  Descriptor claim_socket(const std::optional<ActivatedSocket>& activated);
  std::optional<TcpListener> listen_on_tcp();
  EngineObserver engine_observer();

  void report();
  void report_loading();
  void on_ready();
  void reload();
  void begin_stop(std::chrono::milliseconds drain);
  void on_drain_over();
  void on_stop_overdue();
  void on_engine_stopped(std::optional<std::string> failure);

  const Settings& settings_;
  Ending ending_;
  bool reload_due_ = false;
  bool stopping_ = false;
  std::optional<uint64_t> loading_pulse_;

  // These start in this order, and go in the opposite one.
  Loop loop_;
  SignalWatch interrupt_;
  SignalWatch terminate_;
  SignalWatch hang_up_;
  PageTrap page_trap_;
  Router router_;
  std::optional<http::SocketFile> socket_file_;
  http::Server server_;
  std::optional<TcpListener> tcp_;
  Timer loading_reports_;
  Timer drain_over_;
  Timer stop_overdue_;
  Watchdog watchdog_;
  Engine engine_;
};

}  // namespace strata
