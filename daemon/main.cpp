// stratad: serves one model over a Unix socket.
#include <sys/resource.h>

#include <algorithm>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "daemon/daemon.h"
#include "daemon/probe.h"
#include "daemon/systemd/notify.h"
#include "engine/base/log.h"
#include "engine/base/platform/cpu_plan.h"
#include "engine/base/platform/threads.h"
#include "engine/settings/table.h"

namespace strata::daemon {
namespace {

using Arguments = std::span<const char* const>;

int fail(std::string_view reason) {
  log::error("{}", reason);
  notify::status(reason);
  return EXIT_FAILURE;
}

settings::Settings read_settings(Arguments arguments, const std::optional<ActivatedSocket>& activated) {
  settings::Settings settings = settings::load_settings(arguments);
  if (activated)
    settings::assign(settings, {"socket", activated->path(), settings::Origin::variable, "the socket unit"});
  return settings;
}

// The CPU plan is made from this thread's mask, so it must precede any pinning. Every later thread inherits
// the housekeeping mask until it is placed.
CpuPlan plan_and_place(const backend::DeviceChoice& device) {
  const bool uses_gpu = device.kind != backend::DeviceChoice::Kind::cpu;
  CpuPlan cpus = plan_cpus(probe_machine(uses_gpu ? std::optional(device.ordinals.front()) : std::nullopt));
  place_this_thread(ThreadRole::main, cpus.housekeeping);
  return cpus;
}

// A dump would hold the text of prompts. Linux ignores a limit of 0 where core_pattern names a program, but
// writes no dump of any kind under a limit of 1.
void forbid_core_dumps() {
  rlimit limit{};
  ::getrlimit(RLIMIT_CORE, &limit);
  limit.rlim_cur = std::min<rlim_t>(1, limit.rlim_max);
  ::setrlimit(RLIMIT_CORE, &limit);
}

void serve(Arguments arguments) {
  forbid_core_dumps();
  std::signal(SIGPIPE, SIG_IGN);  // A write to a client that has gone should only fail.
  std::signal(SIGXFSZ, SIG_IGN);  // So should a write to a state file beyond `ulimit -f`.

  const std::optional<ActivatedSocket> activated = ActivatedSocket::of_this_process();
  const auto read = [&] { return read_settings(arguments, activated); };
  try {
    const settings::Settings settings = read();
    Daemon daemon(settings, read, plan_and_place(settings.backend.device), activated);
    const DaemonExit result = daemon.run();
    if (result.failure && !result.was_ready && activated) activated->refuse_waiting_clients(*result.failure);
    if (result.failure) std::_Exit(fail(*result.failure));
    if (result.abandoned) std::_Exit(EXIT_SUCCESS);
  } catch (const std::exception& error) {
    if (activated) activated->refuse_waiting_clients(error.what());
    throw;
  }
}

}  // namespace
}  // namespace strata::daemon

int main(int argc, const char* argv[]) {
  const auto arguments = std::span(argv, argc).subspan(1);
  try {
    if (strata::daemon::asks_for_probe(arguments)) {
      std::puts(strata::daemon::run_probe(arguments).c_str());
    } else if (const auto text = strata::settings::help_or_version(arguments)) {
      std::fputs(text->c_str(), stdout);
    } else {
      strata::daemon::serve(arguments);
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    return strata::daemon::fail(error.what());
  }
}
