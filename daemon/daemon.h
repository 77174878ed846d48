// The daemon's life: it listens, loads the model, serves, and stops on a signal or a fault.
#pragma once

#include <optional>
#include <string>

#include "daemon/http/server.h"
#include "daemon/http/socket_file.h"
#include "daemon/loop/loop.h"
#include "daemon/router.h"
#include "daemon/tcp_listener.h"
#include "engine/engine.h"
#include "engine/settings/settings.h"

namespace strata {

class Daemon {
 public:
  // Call it on the main thread, once that has the plan's housekeeping mask.
  Daemon(const Settings& settings, const CpuPlan& cpus);

  // Returns after SIGINT or SIGTERM. Throws an Error if the model cannot be loaded or the device fails.
  void run();

 private:
  std::optional<TcpListener> listen_on_tcp();
  EngineObserver engine_observer();

  void report_loading();
  void on_ready();
  void on_signal();
  void on_engine_stopped(std::optional<std::string> failure);

  const Settings& settings_;
  std::optional<std::string> failure_;

  // These start in this order, and go in the opposite one.
  Loop loop_;
  SignalWatch interrupt_;
  SignalWatch terminate_;
  Router router_;
  http::SocketFile socket_file_;
  http::Server server_;
  std::optional<TcpListener> tcp_;
  Timer loading_reports_;
  Engine engine_;
};

}  // namespace strata
