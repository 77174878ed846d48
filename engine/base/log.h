// One line on standard error for each message. Any thread may log. Prompts are never logged.
#pragma once

#include <fmt/core.h>

#include <string_view>
#include <utility>

namespace strata::log {

enum class Level { error, warning, info };

void write(Level level, std::string_view message);

template <class... Args>
void error(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::error, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void warning(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::warning, fmt::format(message, std::forward<Args>(args)...));
}

template <class... Args>
void info(fmt::format_string<Args...> message, Args&&... args) {
  write(Level::info, fmt::format(message, std::forward<Args>(args)...));
}

}  // namespace strata::log
