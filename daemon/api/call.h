// What an API dialect makes of a request's body: the engine's request, and a translator for its events.
//
// A dialect only translates. It does no I/O and knows of no thread.
#pragma once

#include <memory>
#include <span>
#include <string>

#include "engine/generate/event.h"
#include "engine/generate/request.h"

namespace strata::api {

// Serves one reply, either as a stream or whole.
class Translator {
 public:
  virtual ~Translator() = default;

  // These three give server-sent events, or nothing.
  virtual std::string stream_opening() = 0;
  virtual std::string stream_event(const Event& event) = 0;
  [[nodiscard]] virtual std::string keep_alive() const = 0;

  // The body for all the events of a request that has finished.
  virtual std::string whole(std::span<const Event> events) = 0;
};

struct Call {
  Request request;
  bool stream = false;
  std::shared_ptr<Translator> translator;
};

}  // namespace strata::api
