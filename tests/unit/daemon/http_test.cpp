// What the end-to-end tests cannot reach in reasonable time: the limits on slow clients, with the limits
// made small, and requests cut at every byte.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sys/socket.h>
#include <sys/un.h>

#include <array>
#include <future>
#include <thread>

#include "daemon/http/server.h"
#include "daemon/http/socket_file.h"
#include "daemon/http/wire.h"
#include "engine/base/platform/headroom.h"
#include "tests/support/model_file.h"

namespace strata::http {
namespace {

using namespace loop;

using namespace std::chrono_literals;
using testing::ElementsAre;
using testing::HasSubstr;
using testing::StartsWith;

constexpr std::string_view kGet = "GET / HTTP/1.1\r\n\r\n";

std::optional<ParsedRequest> next_request(RequestParser& parser) {
  parser.next_head();
  return parser.next();
}

TEST(RequestParser, ReadsTheSameRequestsFromPiecesOfAnySize) {
  const std::string_view input =
      "POST /a?x=1 HTTP/1.1\r\nContent-Length: 3\r\n\r\none\r\n"
      "POST http://host/b HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n1;x=y\r\nt\r\n2\r\nwo\r\n0\r\nA: "
      "b\r\n\r\n"
      "POST /none HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n0\r\n\r\n"
      "GET /c HTTP/1.1\r\n\r\n";
  for (size_t size = 1; size <= input.size(); ++size) {
    RequestParser parser({});
    std::vector<std::string> seen;
    for (size_t at = 0; at < input.size(); at += size) {
      parser.append(input.substr(at, size));
      while (const auto parsed = next_request(parser))
        seen.push_back(parsed->request.path + parsed->request.body);
    }
    EXPECT_THAT(seen, ElementsAre("/aone", "/btwo", "/none", "/c")) << size;
    EXPECT_FALSE(parser.inside_request());
  }
}

TEST(RequestParser, CountsTheFirstLineTowardsTheLimitOnHeaders) {
  const std::string head = "GET /a/long/path HTTP/1.1\r\nHost: localhost\r\n\r\n";
  const auto parse = [&](size_t limit, size_t piece) {
    RequestParser parser({.header_bytes = limit});
    bool done = false;
    for (size_t at = 0; at < head.size(); at += piece) {
      parser.append(head.substr(at, piece));
      done = next_request(parser).has_value();
    }
    return done;
  };
  for (size_t piece = 1; piece <= head.size(); ++piece) {
    EXPECT_TRUE(parse(head.size(), piece)) << piece;
    EXPECT_THROW(parse(head.size() - 1, piece), ProtocolError) << piece;
  }
}

TEST(RequestParser, LimitsEveryPartOfAChunkedBody) {
  const auto status_for = [](const std::string& body) {
    RequestParser parser({.header_bytes = 100, .body_bytes = 10});
    parser.append("POST / HTTP/1.1\r\nTransfer-Encoding: chunked\r\n\r\n" + body);
    try {
      return next_request(parser) ? 200 : 0;
    } catch (const ProtocolError& error) {
      return error.status();
    }
  };
  EXPECT_EQ(status_for("5\r\n12345\r\n5\r\n12345\r\n0\r\n\r\n"), 200);
  EXPECT_EQ(status_for("5\r\n12345\r\n6\r\n123456\r\n0\r\n\r\n"), 413);
  EXPECT_EQ(status_for("1;" + std::string(200, 'x')), 431);
  EXPECT_EQ(status_for("0\r\nTrailer: " + std::string(200, 'x')), 431);
}

// A server on its own thread, with one route and one client.
class Session {
 public:
  Session(const Limits& limits, std::function<void(const Exchange&)> answer,
          std::shared_ptr<RequestRam> ram = nullptr)
      : answer_(std::move(answer)),
        ram_(std::move(ram)),
        server_(loop_, file_.take_socket(), handler(), limits) {
    sockaddr_un address{.sun_family = AF_UNIX};
    (folder_ / "s").native().copy(address.sun_path, sizeof address.sun_path - 1);
    EXPECT_EQ(::connect(client_.get(), reinterpret_cast<sockaddr*>(&address), sizeof address), 0);
  }
  Session(const Session&) = delete;
  Session& operator=(const Session&) = delete;
  ~Session() { stop(); }

  void stop() {
    loop_.post([this] { server_.stop(1ms); });
    if (thread_.joinable()) thread_.join();
  }

  void send(std::string_view bytes) const {
    EXPECT_EQ(::send(client_.get(), bytes.data(), bytes.size(), MSG_NOSIGNAL), bytes.size());
  }

  // Reads until `wanted` has come or the server has closed.
  [[nodiscard]] std::string read_until(std::string_view wanted) const {
    std::string text;
    std::array<char, 4096> buffer{};
    while (text.find(wanted) == std::string::npos) {
      const ssize_t count = ::read(client_.get(), buffer.data(), buffer.size());
      if (count <= 0) break;
      text.append(buffer.data(), count);
    }
    return text;
  }

  // Waits for the route to be called, and returns what tells it that its client has gone.
  std::stop_token served() { return served_.get_future().get(); }

  bool is_dropped() {
    std::promise<void> dropped;
    const std::stop_callback watch(served(), [&] { dropped.set_value(); });
    return dropped.get_future().wait_for(60s) == std::future_status::ready;
  }

 private:
  Handler handler() {
    return {.serve =
                [this](const Request& /*request*/, const Exchange& exchange) {
                  answer_(exchange);
                  served_.set_value(exchange.client_gone());
                },
            .refuse =
                [](std::string_view path, int status, std::string_view message) {
                  return Response{status, fmt::format("{}: {}", path, message)};
                },
            .lease_ram = [this](uint64_t assured_bytes) { return RamLease(ram_, assured_bytes); }};
  }

  test::TemporaryFolder folder_;
  std::function<void(const Exchange&)> answer_;
  std::shared_ptr<RequestRam> ram_;
  std::promise<std::stop_token> served_;
  Descriptor client_{::socket(AF_UNIX, SOCK_STREAM, 0)};
  Loop loop_;
  SocketFile file_{folder_ / "s"};
  Server server_;
  std::thread thread_{[this] { loop_.run(); }};
};

// More than the kernel buffers for a socket.
void respond_at_length(const Exchange& exchange) { exchange.respond({.body = std::string(16 * kMiB, ' ')}); }

void stream_at_length(const Exchange& exchange) {
  exchange.begin_stream(nullptr);
  for (int i = 0; i < 16; ++i) exchange.send(std::string(kMiB, ' '));
  exchange.end_stream();
}

TEST(Server, FillsTheSilenceOfAStreamWithKeepAlives) {
  const Session session({.keep_alive = 1ms},
                        [](const Exchange& exchange) { exchange.begin_stream([] { return ":\n\n"; }); });
  session.send(kGet);
  const std::string_view twice = "\r\n\r\n3\r\n:\n\n\r\n3\r\n:\n\n\r\n";
  EXPECT_THAT(session.read_until(twice), testing::AllOf(StartsWith("HTTP/1.1 200"), HasSubstr(twice)));
}

TEST(Server, RefusesARequestThatStalls) {
  const Session session({.stall = 1ms}, respond_at_length);
  session.send("POST / HTTP/1.1\r\nContent-Length: 9\r\n\r\nhalf");
  EXPECT_THAT(session.read_until("in time"), StartsWith("HTTP/1.1 408"));
}

TEST(Server, RefusesARequestThatTakesTooLongToArrive) {
  const Session session({.arrival = 1ms, .stall = 1h}, respond_at_length);
  session.send("POST /slow HTTP/1.1\r\nHost: ha");
  EXPECT_THAT(session.read_until("to arrive"),
              testing::AllOf(StartsWith("HTTP/1.1 408"), HasSubstr("/slow: ")));
}

TEST(Server, RefusesALargeBodyForWhichThereIsNoRoom) {
  const Session session({.all_bodies_bytes = kMiB}, respond_at_length);
  session.send("POST / HTTP/1.1\r\nContent-Length: 9000000\r\n\r\n" + std::string(2 * kMiB, ' '));
  EXPECT_THAT(session.read_until("try again"), StartsWith("HTTP/1.1 503"));
}

TEST(Server, TellsARouteWhoItsPeerIs) {
  Peer peer{.tcp = true};
  Session session({}, [&](const Exchange& exchange) { peer = exchange.peer(); });
  session.send(kGet);
  session.served();
  EXPECT_FALSE(peer.tcp);
  EXPECT_TRUE(peer.is_operator);
  EXPECT_EQ(peer.identity, fmt::format("user {}", ::geteuid()));
}

TEST(Server, DropsAClientThatStopsReading) {
  Session session({.stall = 1ms}, respond_at_length);
  session.send(kGet);
  EXPECT_TRUE(session.is_dropped());
}

TEST(Server, DropsAClientThatFallsTooFarBehindAStream) {
  Session session({.backlog_bytes = kMiB, .stall = 1h}, stream_at_length);
  session.send(kGet);
  EXPECT_TRUE(session.is_dropped());
}

// Other requests hold all the RAM that requests have to themselves.
class ServerWithinBudget : public testing::Test {
 protected:
  ServerWithinBudget() { others.resize(kRequestRamBytes); }

  std::shared_ptr<RequestRam> ram = std::make_shared<RequestRam>([] {});
  RamLease others{ram};
};

TEST_F(ServerWithinBudget, CountsAReplyUntilItsClientHasGone) {
  ram->allow_borrowing(64 * kMiB);
  for (const auto answer : {respond_at_length, stream_at_length}) {
    Session session({.stall = 1h}, answer, ram);
    session.send(kGet);
    session.served();
    EXPECT_LE(ram->unborrowed_bytes(), 48 * kMiB);
    session.stop();
    EXPECT_EQ(ram->unborrowed_bytes(), 64 * kMiB);
  }
}

TEST_F(ServerWithinBudget, RefusesALargeReplyAndGivesASmallOne) {
  ram->allow_borrowing(0);
  const Session large({}, respond_at_length, ram);
  large.send(kGet);
  EXPECT_THAT(large.read_until("ram-budget"), StartsWith("HTTP/1.1 503"));
  const Session small(
      {}, [](const Exchange& exchange) { exchange.respond({.body = "small"}); }, ram);
  small.send(kGet);
  EXPECT_THAT(small.read_until("small"), StartsWith("HTTP/1.1 200"));
}

TEST_F(ServerWithinBudget, CountsWhatALeaseIsAssuredOf) {
  ram->allow_borrowing(0);
  RamLease small(ram, kMiB);
  EXPECT_TRUE(small.resize(kMiB));
  EXPECT_FALSE(small.resize(kMiB + 1));
  ram->allow_borrowing(kMiB);
  EXPECT_FALSE(RamLease(ram).resize(1));
}

TEST_F(ServerWithinBudget, DropsAClientWhoseUnreadStreamFindsNoRoom) {
  ram->allow_borrowing(8 * kMiB);
  Session session({.stall = 1h}, stream_at_length, ram);
  session.send(kGet);
  EXPECT_TRUE(session.is_dropped());
}

TEST(Server, StopsAlthoughAClientNeverReadsItsReply) {
  Session session({.stall = 1h}, respond_at_length);
  session.send(kGet);
  const std::stop_token client_gone = session.served();
  EXPECT_FALSE(client_gone.stop_requested());
  session.stop();
  EXPECT_TRUE(client_gone.stop_requested());
}

}  // namespace
}  // namespace strata::http
