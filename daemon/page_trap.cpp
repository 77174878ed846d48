#include "daemon/page_trap.h"

#include <unistd.h>

#include <csignal>
#include <utility>

namespace strata {
namespace {

// libuv's handlers return, and the thread would fault again at once. So this one stays, and has another
// signal carry the news.
void on_bus_error(int signal, siginfo_t* cause, void* /*context*/) {
  if (cause->si_code != BUS_ADRERR || ::gettid() == ::getpid()) {
    std::signal(signal, SIG_DFL);
    std::raise(signal);
    return;
  }
  ::kill(::getpid(), SIGRTMIN);
  for (;;) ::pause();
}

}  // namespace

PageTrap::PageTrap(Loop& loop, Task sprung) : relay_(loop, SIGRTMIN, std::move(sprung)) {
  relay_.let_loop_end();
  struct sigaction action {};
  action.sa_sigaction = on_bus_error;
  action.sa_flags = SA_SIGINFO;
  ::sigaction(SIGBUS, &action, nullptr);
}

PageTrap::~PageTrap() { std::signal(SIGBUS, SIG_DFL); }

}  // namespace strata
