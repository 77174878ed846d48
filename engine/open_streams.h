// The event streams and the calls that have yet to end, so that another thread can end them when the decode
// thread cannot. Any thread may call it.
#pragma once

#include <functional>
#include <memory>
#include <mutex>
#include <utility>
#include <vector>

#include "engine/generate/event.h"

namespace strata {

// The two ways in which a call that takes time can end. Exactly one is called, on any thread.
template <class... Result>
struct Outcome {
  std::function<void(const Result&...)> done;
  std::function<void(const RequestError&)> failed;
};

// One caller's callbacks. Once one of them has ended the stream, none is called.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  explicit Stream(EventSink sink) : sink_(std::move(sink)) {}

  void send(Event event);

  template <class... Arguments>
  std::function<void(Arguments...)> guard(std::function<void(Arguments...)> callback, bool last = false) {
    return [self = shared_from_this(), callback = std::move(callback), last](Arguments... arguments) {
      const std::lock_guard lock(self->mutex_);
      if (!self->sink_) return;
      callback(arguments...);
      if (last) self->sink_ = nullptr;
    };
  }

  template <class... Result>
  Outcome<Result...> guard(Outcome<Result...> outcome) {
    return {guard(std::move(outcome.done), true), guard(std::move(outcome.failed), true)};
  }

 private:
  std::mutex mutex_;
  EventSink sink_;  // empty after the end
};

class OpenStreams {
 public:
  // A sink that passes events on to `sink`, until the stream has ended in either way.
  EventSink add(EventSink sink);
  template <class... Result>
  Outcome<Result...> add(const Outcome<Result...>& outcome) {
    return add_call(outcome.failed)->guard(outcome);
  }
  // For a call with more callbacks than its outcome.
  std::shared_ptr<Stream> add_call(std::function<void(const RequestError&)> failed);

  void fail_all(const RequestError& error);

 private:
  std::shared_ptr<Stream> open(EventSink sink);

  std::mutex mutex_;
  std::vector<std::weak_ptr<Stream>> streams_;
};

}  // namespace strata
