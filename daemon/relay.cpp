#include "daemon/relay.h"

#include <new>
#include <utility>
#include <vector>

#include "daemon/api/errors.h"
#include "daemon/api/usage_note.h"
#include "daemon/heap_meter.h"
#include "engine/base/log.h"

namespace strata::daemon {
namespace {

using api::Call;

// Enough to write a small body, in strings that double as they grow.
constexpr size_t kAssuredTextBytes = 8 * http::kSmallBodyBytes;

// What keeping an event takes, in a vector that may be half empty. A token's text is a few bytes.
size_t kept_bytes(const serve::ReplyEvent& event) {
  size_t bytes = 2 * sizeof event;
  if (const auto* scores = std::get_if<serve::PromptScores>(&event))
    bytes += scores->tokens.capacity() * sizeof(Choice);
  if (const auto* delta = std::get_if<serve::Delta>(&event))
    bytes += 2 * delta->pieces.capacity() * sizeof(tools::Segment);
  return bytes;
}

// Carries one call's events. But for the sinks, it runs on the loop's thread.
class Channel : public std::enable_shared_from_this<Channel> {
 public:
  Channel(const Call& call, const serve::Engine& engine, loop::Loop& loop, const http::Exchange& exchange)
      : loop_(loop),
        exchange_(exchange),
        model_(call.model),
        request_ram_(call.ram),
        text_ram_(engine.lease_ram(kAssuredTextBytes)),
        translator_(call.translator),
        error_form_(call.error_form),
        usage_(call.model->name, call.requests),
        events_(call.requests.size()),
        unfinished_(call.requests.size()),
        on_client_gone_(exchange.client_gone(), [this] { cancel_.request_stop(); }) {
    exchange_.note(usage_.text());
    while (kept_.size() < events_.size())
      kept_.push_back({engine.lease_ram(http::kSmallBodyBytes / events_.size())});
  }

  // Set when the client goes, or when one of the choices fails.
  [[nodiscard]] std::stop_token cancelled() const { return cancel_.get_token(); }

  [[nodiscard]] std::string stream_opening() {
    return metered([&] { return translator_->stream_opening(); });
  }

  [[nodiscard]] std::string keep_alive() {
    try {
      return metered([&] { return translator_->keep_alive(); });
    } catch (const std::bad_alloc&) {
      return {};
    }
  }

  serve::EventSink stream_sink(size_t choice) {
    return [self = shared_from_this(), choice](serve::ReplyEvent event) {
      self->loop_.post([self, choice, event = std::move(event)] { self->send_event(choice, event); });
    };
  }

  // Wakes no other thread until the choice's last event, which is an error once the RAM budget is spent.
  serve::EventSink whole_sink(size_t choice) {
    return [self = shared_from_this(), choice](serve::ReplyEvent event) {
      self->keep_event(choice, std::move(event));
    };
  }

 private:
  // What a choice's events take.
  struct Kept {
    RamLease ram;
    size_t bytes = 0;
  };

  // A text may repeat much of the request. Throws std::bad_alloc if the RAM budget has no room to write it.
  std::string metered(const auto& write) {
    const HeapMeter meter(text_ram_);
    return write();
  }

  void keep_event(size_t choice, serve::ReplyEvent event) {
    api::Events& events = events_[choice];
    if (!events.empty() && serve::is_final(events.back())) return;
    Kept& kept = kept_[choice];
    kept.bytes += kept_bytes(event);
    if (!serve::is_final(event) && !kept.ram.resize(kept.bytes))
      event = serve::RequestError(serve::RequestError::Kind::unavailable, std::string(http::kOutOfMemory));
    if (serve::is_final(events.emplace_back(std::move(event))))
      loop_.post([self = shared_from_this(), choice] { self->end_choice(choice); });
  }

  void send_event(size_t choice, const serve::ReplyEvent& event) {
    if (cancel_.stop_requested()) return;
    if (serve::is_final(event)) note_ending(event);
    try {
      exchange_.send(metered([&] { return translator_->stream_event(choice, event); }));
    } catch (const std::bad_alloc&) {
      log::warning("cutting a stream off: {}", http::kOutOfMemory);
      return exchange_.cut_off();
    }
    if (std::holds_alternative<serve::RequestError>(event)) cancel_.request_stop();
    if (cancel_.stop_requested() || (serve::is_final(event) && --unfinished_ == 0)) exchange_.end_stream();
  }

  void end_choice(size_t choice) {
    if (cancel_.stop_requested()) return;
    note_ending(events_[choice].back());
    if (const auto* error = std::get_if<serve::RequestError>(&events_[choice].back())) {
      cancel_.request_stop();
      return exchange_.respond(error_response(*error, error_form_));
    }
    if (--unfinished_ > 0) return;
    // With log-probabilities a whole reply can run to many megabytes, so the pool writes it.
    loop_.offload([self = shared_from_this()]() -> loop::Task {
      return [self, response = self->whole_response()]() mutable {
        self->text_ram_.resize(0);  // The connection counts it from here on.
        self->exchange_.respond(std::move(response));
      };
    });
  }

  void note_ending(const serve::ReplyEvent& last) {
    usage_.add(last);
    exchange_.note(usage_.text());
  }

  [[nodiscard]] http::Response whole_response() {
    try {
      return {.body = metered([&] { return translator_->whole(events_); })};
    } catch (const std::exception& error) {
      return error_response(error, error_form_);
    }
  }

  loop::Loop& loop_;
  http::Exchange exchange_;
  std::shared_ptr<serve::OpenModel> model_;
  std::shared_ptr<RamLease> request_ram_;
  RamLease text_ram_;
  std::shared_ptr<api::Translator> translator_;
  api::ErrorForm error_form_;
  api::UsageNote usage_;
  std::vector<api::Events> events_;  // of a whole reply. Each belongs to its sink until its final event.
  std::vector<Kept> kept_;
  size_t unfinished_;
  std::stop_source cancel_;
  std::stop_callback<std::function<void()>> on_client_gone_;
};

serve::EventSink omitting(api::Omissions omissions, serve::EventSink sink) {
  if (!omissions.later_calls && !omissions.reasoning) return sink;
  return [omissions, sink = std::move(sink), calls = 0](serve::ReplyEvent event) mutable {
    if (auto* delta = std::get_if<serve::Delta>(&event)) {
      for (tools::Segment& piece : std::exchange(delta->pieces, {})) {
        if (std::holds_alternative<tools::CallStarted>(piece)) ++calls;
        const auto* text = std::get_if<tools::Text>(&piece);
        const bool omitted = text != nullptr ? omissions.reasoning && text->part == tools::Part::reasoning
                                             : omissions.later_calls && calls > 1;
        if (!omitted) delta->pieces.push_back(std::move(piece));
      }
    }
    sink(std::move(event));
  };
}

std::vector<serve::QueuedRequest> choices_of(Call& call, Channel& channel, const http::Peer& peer) {
  std::vector<serve::QueuedRequest> choices;
  for (serve::Request& request : call.requests) {
    request.cache_scope = fmt::format("{}\n{}", peer.identity, request.cache_scope);
    const size_t index = choices.size();
    choices.push_back(
        {std::move(request),
         omitting(call.omissions, call.stream ? channel.stream_sink(index) : channel.whole_sink(index)),
         channel.cancelled(), call.model});
  }
  return choices;
}

}  // namespace

void relay(Call call, serve::Engine& engine, loop::Loop& loop, const http::Exchange& exchange) {
  const auto channel = std::make_shared<Channel>(call, engine, loop, exchange);
  std::string opening;
  try {
    if (call.stream) opening = channel->stream_opening();
    engine.submit(choices_of(call, *channel, exchange.peer()));
  } catch (const serve::RequestError& error) {
    if (!call.stream || !call.streams_overflow ||
        error.kind() != serve::RequestError::Kind::context_overflow) {
      return exchange.respond(error_response(error, call.error_form));
    }
    channel->stream_sink(0)(error);
  } catch (const std::exception& error) {
    return exchange.respond(error_response(error, call.error_form));
  }
  if (!call.stream) return;
  // Events are posted to this thread, so they come later.
  exchange.begin_stream([channel] { return channel->keep_alive(); }, call.stream_type);
  exchange.send(opening);
}

}  // namespace strata::daemon
