// stratad: serves one model over a Unix socket.
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <span>

#include "daemon/daemon.h"
#include "daemon/notify.h"
#include "engine/base/log.h"
#include "engine/platform/cpu_plan.h"
#include "engine/platform/threads.h"
#include "engine/probe/probe.h"
#include "engine/settings/settings.h"

namespace strata {
namespace {

void serve(const Settings& settings) {
  std::signal(SIGPIPE, SIG_IGN);  // A write to a client that has gone should only fail.
  std::signal(SIGXFSZ, SIG_IGN);  // So should one to a state file beyond `ulimit -f`.

  // The plan reads this thread's mask, so it comes before any pinning. Every later thread inherits the
  // housekeeping mask until it is placed.
  const DeviceChoice& device = settings.backend.device;
  const bool uses_gpu = device.kind != DeviceChoice::Kind::cpu;
  const CpuPlan cpus = plan_cpus(probe_machine(uses_gpu ? std::optional(device.ordinal) : std::nullopt));
  place_this_thread(Role::main, cpus.housekeeping);

  Daemon(settings, cpus).run();
}

}  // namespace
}  // namespace strata

int main(int argc, const char* argv[]) {
  const auto arguments = std::span(argv, argc).subspan(1);
  try {
    if (strata::asks_for_probe(arguments)) {
      std::puts(strata::run_probe(arguments).c_str());
    } else if (const auto text = strata::help_or_version(arguments)) {
      std::fputs(text->c_str(), stdout);
    } else {
      strata::serve(strata::load_settings(arguments));
    }
    return EXIT_SUCCESS;
  } catch (const std::exception& error) {
    strata::log::error("{}", error.what());
    strata::notify::status(error.what());
    return EXIT_FAILURE;
  }
}
