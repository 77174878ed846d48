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
#include <stop_token>
#include <string>
#include <string_view>

#include "daemon/http/exchange.h"
#include "daemon/http/wire.h"
#include "daemon/loop/loop.h"

namespace strata::http {

class Connection : public std::enable_shared_from_this<Connection> {
 public:
  // `closed` tells the owner to let go. `handler` and `limits` must outlive the connection.
  Connection(Loop& loop, const Handler& handler, const Limits& limits,
             std::function<void(const std::shared_ptr<Connection>&)> closed);

  void accept(uv_stream_t* listener);
  // Closes as soon as no reply is owed.
  void finish();
  void close();

  // As in Exchange.
  void respond(Response response);
  void begin_stream(std::string keep_alive);
  void send(std::string_view events);
  void end_stream();

 private:
  using Clock = std::chrono::steady_clock;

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
  void refuse(int status, std::string_view message);

  void write(std::string bytes);
  void on_written(int status);
  void end_reply();
  void after_reply();

  void watch();
  void on_tick();
  [[nodiscard]] int descriptor() const;
  [[nodiscard]] bool client_closed() const;
  [[nodiscard]] size_t backlog_bytes() const;

  const Handler& handler_;
  const Limits& limits_;
  std::function<void(const std::shared_ptr<Connection>&)> closed_;
  Handle<uv_pipe_t> pipe_;
  Timer timer_;
  RequestParser parser_;
  std::stop_source client_gone_;

  State state_ = State::reading;
  Framing framing_;
  std::string keep_alive_;  // not empty during a stream
  int writes_in_flight_ = 0;
  bool input_ended_ = false;
  bool finishing_ = false;

  Clock::time_point last_progress_;  // when a byte last moved, either way
  size_t backlog_at_last_tick_ = 0;
};

}  // namespace strata::http
