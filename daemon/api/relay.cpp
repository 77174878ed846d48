#include "daemon/api/relay.h"

#include <utility>
#include <vector>

#include "daemon/api/errors.h"

namespace strata::api {
namespace {

// What the three threads share. Each has it to itself in turn: decode, then the loop or the pool.
struct Channel {
  Loop& loop;
  http::Exchange exchange;
  std::shared_ptr<Translator> translator;
  std::vector<Event> events;  // of a whole reply
};

void send_event(const Channel& channel, const Event& event) {
  if (channel.exchange.client_gone().stop_requested()) return;
  channel.exchange.send(channel.translator->stream_event(event));
  if (ends_stream(event)) channel.exchange.end_stream();
}

EventSink stream_sink(const std::shared_ptr<Channel>& channel) {
  return [channel](Event event) {
    channel->loop.post([channel, event = std::move(event)] { send_event(*channel, event); });
  };
}

http::Response whole_response(const Channel& channel) {
  if (const auto* error = std::get_if<RequestError>(&channel.events.back())) return error_response(*error);
  try {
    return {.body = channel.translator->whole(channel.events)};
  } catch (const std::exception& error) {
    return error_response(error);
  }
}

// With log-probabilities a whole reply can run to many megabytes, so the pool writes it.
void send_whole(const std::shared_ptr<Channel>& channel) {
  channel->loop.offload([channel]() -> Task {
    return [channel, response = whole_response(*channel)]() mutable {
      channel->exchange.respond(std::move(response));
    };
  });
}

// Wakes no other thread until the last event.
EventSink whole_sink(const std::shared_ptr<Channel>& channel) {
  return [channel](Event event) {
    if (ends_stream(channel->events.emplace_back(std::move(event)))) {
      channel->loop.post([channel] { send_whole(channel); });
    }
  };
}

}  // namespace

void relay(Call call, Engine& engine, Loop& loop, const http::Exchange& exchange) {
  const auto channel = std::make_shared<Channel>(Channel{loop, exchange, call.translator});
  try {
    engine.submit(std::move(call.request), call.stream ? stream_sink(channel) : whole_sink(channel),
                  exchange.client_gone());
  } catch (const std::exception& error) {
    return exchange.respond(error_response(error));
  }
  if (!call.stream) return;
  exchange.begin_stream(
      call.translator->keep_alive());  // Events are posted to this thread, so they come later.
  exchange.send(call.translator->stream_opening());
}

}  // namespace strata::api
