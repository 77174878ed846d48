#include "engine/base/log.h"

#include <cstdio>

namespace strata::log {

void write(Level level, std::string_view message) {
  const char* prefix = level == Level::error ? "error: " : level == Level::warning ? "warning: " : "";
  // Not fmt::print, which throws when nobody reads standard error any more.
  std::fputs(fmt::format("{}{}\n", prefix, message).c_str(), stderr);
}

}  // namespace strata::log
