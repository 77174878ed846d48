#include "engine/open_streams.h"

#include <utility>

namespace strata {

void Stream::send(Event event) {
  const std::lock_guard lock(mutex_);
  if (!sink_) return;
  const bool last = ends_stream(event);
  sink_(std::move(event));
  if (last) sink_ = nullptr;
}

EventSink OpenStreams::add(EventSink sink) {
  return [stream = open(std::move(sink))](Event event) { stream->send(std::move(event)); };
}

std::shared_ptr<Stream> OpenStreams::add_call(std::function<void(const RequestError&)> failed) {
  return open([failed = std::move(failed)](const Event& event) { failed(std::get<RequestError>(event)); });
}

std::shared_ptr<Stream> OpenStreams::open(EventSink sink) {
  auto stream = std::make_shared<Stream>(std::move(sink));
  const std::lock_guard lock(mutex_);
  std::erase_if(streams_, [](const auto& other) { return other.expired(); });
  streams_.push_back(stream);
  return stream;
}

void OpenStreams::fail_all(const RequestError& error) {
  std::unique_lock lock(mutex_);
  const std::vector<std::weak_ptr<Stream>> streams = std::exchange(streams_, {});
  lock.unlock();  // A callback may make another call.
  for (const auto& entry : streams) {
    if (const auto stream = entry.lock()) stream->send(error);
  }
}

}  // namespace strata
