#include "daemon/http/connection.h"

#include <poll.h>
#include <sys/socket.h>

#include <algorithm>
#include <array>
#include <new>
#include <utility>

#include "engine/base/log.h"

namespace strata::http {
namespace {

// How soon a close is noticed where libuv does not report it: after a half-close, or while reading pauses.
constexpr std::chrono::milliseconds kTick{50};

struct Write {
  uv_write_t request{};
  std::string bytes;
  RamLease ram;
};

// libuv reads into the buffer and calls back before it asks for another.
void lend_buffer(uv_handle_t* /*handle*/, size_t /*suggested*/, uv_buf_t* buffer) {
  thread_local std::array<char, 64 * kKiB> bytes;
  *buffer = uv_buf_init(bytes.data(), bytes.size());
}

// Keeps the connection alive through a callback that may close it. Null if it is closed already.
std::shared_ptr<Connection> owner_of(const uv_stream_t* stream) {
  return stream->data == nullptr ? nullptr : static_cast<Connection*>(stream->data)->shared_from_this();
}

}  // namespace

Connection::Connection(loop::Loop& loop, Service& service,
                       std::function<void(const std::shared_ptr<Connection>&)> closed)
    : service_(service),
      limits_(service.limits),
      closed_(std::move(closed)),
      pipe_(loop::make_handle(this, uv_pipe_init, loop.get(), /*ipc=*/0)),
      timer_(loop, [this] { shared_from_this()->on_tick(); }),
      parser_(limits_),
      body_ram_(service.handler.lease_ram(kSmallBodyBytes)) {}

void Connection::accept(uv_stream_t* listener) {
  if (uv_accept(listener, loop::as_stream(pipe_)) < 0) return close();
  peer_ = peer_of(descriptor(), service_.has_key);
  last_progress_ = Clock::now();
  start_reading();
}

bool Connection::is_idle() const {
  return state_ == State::lingering ||
         (state_ == State::reading && !parser_.inside_request() && !input_waits());
}

bool Connection::is_owed_a_reply() const {
  return state_ == State::answering || state_ == State::flushing ||
         (state_ == State::reading && !parser_.inside_request() && input_waits());
}

void Connection::finish() {
  finishing_ = true;
  if (state_ == State::lingering || (state_ == State::reading && !input_waits())) close();
}

void Connection::close() {
  if (std::exchange(state_, State::closed) == State::closed) return;
  client_gone_.request_stop();
  report(/*cut_off=*/true);
  hold_body(0);
  timer_.stop();
  pipe_.reset();
  closed_(shared_from_this());
}

// Reading

void Connection::start_reading() {
  if (input_ended_) return;
  uv_read_start(loop::as_stream(pipe_), lend_buffer,
                [](uv_stream_t* stream, ssize_t count, const uv_buf_t* buffer) {
                  owner_of(stream)->on_read(count, buffer->base);
                });
}

void Connection::on_read(ssize_t count, const char* bytes) {
  if (count == UV_EOF) return on_end_of_input();
  if (count < 0) return close();
  if (state_ == State::lingering) return;

  try {
    parser_.append({bytes, static_cast<size_t>(count)});
  } catch (const std::bad_alloc&) {
    return state_ == State::reading ? refuse(503, kOutOfMemory) : close();
  }
  if (state_ == State::reading) {
    next_request();
  } else if (parser_.unparsed_bytes() >= limits_.header_bytes) {
    uv_read_stop(loop::as_stream(pipe_));  // Later requests can wait in the kernel.
  }
}

void Connection::on_end_of_input() {
  input_ended_ = true;
  if (state_ == State::lingering || client_closed()) return close();
  if (state_ == State::reading) next_request();
}

void Connection::next_request() {
  if (!parser_.inside_request()) request_start_ = Clock::now();
  std::optional<ParsedRequest> parsed;
  try {
    if (const std::optional<Request> head = parser_.next_head()) {
      outcome_ = {.method = head->method, .path = head->path};
      if (service_.handler.headers) headers_ = service_.handler.headers(*head);
      if (std::optional<Response> refusal = screen(*head)) return refuse(std::move(*refusal));
    }
    parsed = parser_.next();
  } catch (const ProtocolError& error) {
    return refuse(error.status(), error.what());
  } catch (const std::bad_alloc&) {
    return refuse(503, kOutOfMemory);
  }

  watch();
  if (!hold_body(parsed ? parsed->request.body.size() : parser_.body_bytes())) {
    refuse(503, kOutOfMemory);
  } else if (parsed) {
    state_ = State::answering;
    framing_ = parsed->framing;
    if (surplus_) framing_.keep_alive = false;
    const Exchange exchange(weak_from_this(), client_gone_.get_token(),
                            peer_.acting_for(parsed->request.origin));
    service_.handler.serve(std::move(parsed->request), exchange);
  } else if (!parser_.inside_request()) {
    timer_.stop();
    if (input_ended_) close();
  } else if (input_ended_) {
    refuse(400, "the request ended early; check its Content-Length");
  } else if (body_bytes_ > kSmallBodyBytes && service_.body_bytes > limits_.all_bodies_bytes) {
    refuse(503, fmt::format("unanswered requests hold more than {}; try again when some have been answered",
                            format_bytes(limits_.all_bodies_bytes)));
  } else if (parser_.take_continue()) {
    write(std::string(kContinue));
  }
}

std::optional<Response> Connection::screen(const Request& head) const {
  if (surplus_ && !(service_.handler.is_urgent && service_.handler.is_urgent(head, peer_))) {
    return service_.handler.refuse(
        head.path, 503,
        fmt::format("{} connections are in use; try again when one has finished", limits_.connections));
  }
  return service_.handler.screen ? service_.handler.screen(head) : std::nullopt;
}

// False if the RAM budget has no room for it.
bool Connection::hold_body(size_t bytes) {
  service_.body_bytes -= std::exchange(body_bytes_, bytes);
  service_.body_bytes += bytes;
  return body_ram_.resize(bytes);
}

void Connection::refuse(int status, std::string_view message) {
  refuse(service_.handler.refuse(parser_.path(), status, message));
}

void Connection::refuse(Response response) {
  watch();
  if (!outcome_) outcome_.emplace();
  parser_.clear();
  hold_body(0);
  state_ = State::answering;
  framing_ = {.keep_alive = false};
  respond(std::move(response));
}

// Writing

void Connection::respond(Response response) {
  if (!response.note.empty()) note(std::move(response.note));
  RamLease ram = service_.handler.lease_ram(kSmallBodyBytes);
  if (!ram.resize(response.body.size()))
    response = service_.handler.refuse(outcome_ ? outcome_->path : "", 503, kOutOfMemory);
  if (outcome_) outcome_->status = response.status;
  response.headers += headers_;
  write(response_head(response, framing_));
  if (!framing_.head_only) write(std::move(response.body), std::move(ram));
  end_reply();
}

void Connection::begin_stream(KeepAlive keep_alive, const char* content_type) {
  if (outcome_) outcome_->status = 200;
  keep_alive_ = std::move(keep_alive);
  write(stream_head(content_type, headers_, framing_));
}

void Connection::send(std::string_view events) {
  if (events.empty() || state_ != State::answering) return;
  std::string piece = stream_piece(events, framing_);
  RamLease ram = service_.handler.lease_ram(kSmallBodyBytes - std::min(backlog_bytes(), kSmallBodyBytes));
  if (backlog_bytes() > limits_.backlog_bytes || !ram.resize(sizeof(Write) + piece.capacity())) {
    log::warning("dropping a client that has left {} of its stream unread", format_bytes(backlog_bytes()));
    return close();
  }
  write(std::move(piece), std::move(ram));
}

void Connection::end_stream() {
  keep_alive_ = nullptr;
  write(stream_piece({}, framing_));
  end_reply();
}

void Connection::note(std::string text) {
  if (outcome_) outcome_->note = std::move(text);
}

void Connection::write(std::string bytes, RamLease ram) {
  if (state_ == State::closed) return;
  if (writes_in_flight_ == 0) last_progress_ = Clock::now();

  auto* pending = new Write{.bytes = std::move(bytes), .ram = std::move(ram)};
  pending->request.data = pending;
  const uv_buf_t buffer{.base = pending->bytes.data(), .len = pending->bytes.size()};
  const auto written = [](uv_write_t* request, int status) {
    const std::unique_ptr<Write> done(static_cast<Write*>(request->data));
    if (const auto connection = owner_of(request->handle)) connection->on_written(status);
  };
  if (uv_write(&pending->request, loop::as_stream(pipe_), &buffer, 1, written) < 0) {
    delete pending;
    return close();
  }
  ++writes_in_flight_;
}

void Connection::on_written(int status) {
  if (status < 0) return close();
  last_progress_ = Clock::now();
  if (--writes_in_flight_ == 0 && state_ == State::flushing) after_reply();
}

// A reply always ends with a write, whose callback takes it from here.
void Connection::end_reply() {
  if (state_ == State::answering) state_ = State::flushing;
  report(/*cut_off=*/false);
}

void Connection::report(bool cut_off) {
  headers_.clear();
  std::optional<Outcome> outcome = std::exchange(outcome_, std::nullopt);
  if (!outcome || !service_.handler.ended) return;
  outcome->client = peer_.name;
  outcome->cut_off = cut_off;
  outcome->seconds = std::chrono::duration<double>(Clock::now() - request_start_).count();
  service_.handler.ended(*outcome);
}

void Connection::after_reply() {
  hold_body(0);
  if (finishing_ || (input_ended_ && !framing_.keep_alive)) return close();
  start_reading();
  if (framing_.keep_alive) {
    state_ = State::reading;
    next_request();
  } else {
    state_ = State::lingering;
    ::shutdown(descriptor(), SHUT_WR);
  }
}

// Watching

void Connection::watch() {
  last_progress_ = Clock::now();
  timer_.start(std::min({kTick, limits_.stall, limits_.keep_alive}));
}

void Connection::on_tick() {
  if (client_closed()) return close();

  const size_t backlog = backlog_bytes();
  if (backlog < std::exchange(backlog_at_last_tick_, backlog)) last_progress_ = Clock::now();
  const Clock::duration silence = Clock::now() - last_progress_;

  if (state_ == State::reading && Clock::now() - request_start_ >= limits_.arrival) {
    refuse(408, fmt::format("the request took more than {} s to arrive", limits_.arrival.count() / 1000));
  } else if (state_ == State::answering && writes_in_flight_ == 0) {  // The client is waiting for us.
    if (keep_alive_ && silence >= limits_.keep_alive) send(keep_alive_());
  } else if (silence >= limits_.stall) {
    if (state_ != State::reading) return close();
    refuse(408, "the rest of the request did not come in time");
  }
}

int Connection::descriptor() const {
  int descriptor = -1;
  uv_fileno(reinterpret_cast<const uv_handle_t*>(pipe_.get()), &descriptor);
  return descriptor;
}

// Both a close and a half-close read as the end of input, but only a close hangs up. TCP cannot tell them
// apart, so there the end of input is the end of the client.
bool Connection::client_closed() const {
  pollfd query{.fd = descriptor(), .events = POLLRDHUP};
  const int gone = POLLHUP | POLLERR | (peer_.tcp ? POLLRDHUP : 0);
  return ::poll(&query, 1, 0) > 0 && (query.revents & gone) != 0;
}

bool Connection::input_waits() const {
  char byte = 0;
  return ::recv(descriptor(), &byte, 1, MSG_PEEK | MSG_DONTWAIT) > 0;
}

size_t Connection::backlog_bytes() const { return uv_stream_get_write_queue_size(loop::as_stream(pipe_)); }

}  // namespace strata::http
