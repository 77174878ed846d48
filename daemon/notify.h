// Tells systemd how the daemon is doing. Each does nothing unless systemd has asked to be told.
#pragma once

#include <string_view>

namespace strata::notify {

void status(std::string_view text);
void ready();
void stopping();

}  // namespace strata::notify
