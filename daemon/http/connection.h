// One client: reads its requests one at a time, writes the replies, and notices when it goes.
//
//   reading -> answering -> flushing -> reading ...
//                                    -> lingering -> closed
//
// The next request is not started until the last reply has been written, so a client that sends without
// reading holds one reply's memory. An idle connection has no timer. Lives on the loop's thread.
#pragma once

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <stop_token>
#include <string>
#include <string_view>

#include "daemon/http/exchange.h"
#include "daemon/http/wire.h"
#include "daemon/loop/loop.h"

namespace strata::http {

// What the connections of one server share.
struct Service {
  Handler handler;
  Limits limits;
  bool has_key = false;   // as for peer_of
  size_t body_bytes = 0;  // of all their unanswered requests
};

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  using Clock = std::chrono::steady_clock;

  // `closed` tells the owner to let go. `service` must outlive the connection.
  Connection(loop::Loop& loop, Service& service,
             std::function<void(const std::shared_ptr<Connection>&)> closed);

  void accept(uv_stream_t* listener);
  // A surplus connection serves one urgent request, or is told that there are too many.
  void make_surplus() { surplus_ = true; }
  [[nodiscard]] bool is_surplus() const { return surplus_; }
  [[nodiscard]] const Peer& peer() const { return peer_; }
  [[nodiscard]] Clock::time_point last_progress() const { return last_progress_; }
  // Neither a request nor a reply is under way.
  [[nodiscard]] bool is_idle() const;
  // Its request has come, or has yet to be looked at.
  [[nodiscard]] bool is_owed_a_reply() const;
  // Closes as soon as no reply is owed.
  void finish();
  void close();

  // As in Exchange.
  void respond(Response response);
  void begin_stream(KeepAlive keep_alive, const char* content_type);
  void send(std::string_view events);
  void end_stream();
  void note(std::string text);

 private:
  enum class State {
    reading,
    answering,
    flushing,
    lingering,  // Discards input, since closing on a client that is still sending would lose it the reply.
    closed,
  };

  void start_reading();
  void on_read(ssize_t count, const char* bytes);
  void on_end_of_input();
  void next_request();
  [[nodiscard]] std::optional<Response> screen(const Request& head) const;
  bool hold_body(size_t bytes);
  void refuse(int status, std::string_view message);
  void refuse(Response response);

  void write(std::string bytes, RamLease ram = RamLease());
  void on_written(int status);
  void end_reply();
  void after_reply();
  void report(bool cut_off);

  void watch();
  void on_tick();
  [[nodiscard]] int descriptor() const;
  [[nodiscard]] bool client_closed() const;
  [[nodiscard]] bool input_waits() const;
  [[nodiscard]] size_t backlog_bytes() const;

  Service& service_;
  const Limits& limits_;
  std::function<void(const std::shared_ptr<Connection>&)> closed_;
  loop::Handle<uv_pipe_t> pipe_;  // libuv's pipe carries any stream socket.
  Peer peer_;
  loop::Timer timer_;
  RequestParser parser_;
  RamLease body_ram_;
  std::stop_source client_gone_;

  State state_ = State::reading;
  Framing framing_;
  std::optional<Outcome> outcome_;  // of the request under way
  std::string headers_;             // for its answer
  KeepAlive keep_alive_;            // set during a stream
  int writes_in_flight_ = 0;
  bool input_ended_ = false;
  bool finishing_ = false;
  bool surplus_ = false;
  size_t body_bytes_ = 0;  // this connection's share of the service's

  Clock::time_point request_start_;
  Clock::time_point last_progress_;  // when a byte last moved, either way
  size_t backlog_at_last_tick_ = 0;
};

}  // namespace strata::http
