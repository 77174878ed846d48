// The exceptions that Strata throws. A message names the thing, the numbers and the way out.
#pragma once

#include <fmt/core.h>

#include <stdexcept>
#include <utility>

namespace strata {

// Something that the user can put right: a file, a setting or a request.
class Error : public std::runtime_error {
 public:
  template <class... Args>
  explicit Error(fmt::format_string<Args...> message, Args&&... args)
      : std::runtime_error(fmt::format(message, std::forward<Args>(args)...)) {}
};

// The GPU or a worker failed or stalled. The back end is unusable, and only a new process helps.
class DeviceFault : public Error {
 public:
  using Error::Error;
};

}  // namespace strata
