// The event streams that have yet to end, so that another thread can end them when the decode thread cannot.
// Any thread may call it.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "engine/generate/event.h"

namespace strata {

class OpenStreams {
 public:
  // A sink that passes events on to `sink`, until the stream has ended in either way.
  EventSink add(EventSink sink);
  void fail_all(const RequestError& error);

 private:
  struct Stream {
    void send(Event event);

    std::mutex mutex;
    EventSink sink;  // empty after the last event
  };

  std::mutex mutex_;
  std::vector<std::weak_ptr<Stream>> streams_;
};

}  // namespace strata
