#include "engine/open_streams.h"

#include <utility>

namespace strata {

void OpenStreams::Stream::send(Event event) {
  const std::lock_guard lock(mutex);
  if (!sink) return;
  const bool last = ends_stream(event);
  sink(std::move(event));
  if (last) sink = nullptr;
}

EventSink OpenStreams::add(EventSink sink) {
  const auto stream = std::make_shared<Stream>();
  stream->sink = std::move(sink);
  const std::lock_guard lock(mutex_);
  std::erase_if(streams_, [](const auto& other) { return other.expired(); });
  streams_.push_back(stream);
  return [stream](Event event) { stream->send(std::move(event)); };
}

void OpenStreams::fail_all(const RequestError& error) {
  const std::lock_guard lock(mutex_);
  for (const auto& open : streams_) {
    if (const auto stream = open.lock()) stream->send(error);
  }
}

}  // namespace strata
