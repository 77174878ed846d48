#include "daemon/notify.h"

#include <fmt/core.h>
#include <systemd/sd-daemon.h>

#include "engine/base/strings.h"

namespace strata::notify {
namespace {

constexpr size_t kMostStatusBytes = 400;

void send(const char* message) { ::sd_notify(/*unset_environment=*/0, message); }

}  // namespace

// A line break in the text would start another assignment.
void status(std::string_view text) {
  send(fmt::format("STATUS={}", printable(text, kMostStatusBytes)).c_str());
}

void ready() { send("READY=1"); }

void stopping() { send("STOPPING=1"); }

}  // namespace strata::notify
