// HTTP's requests and responses, as far as the routes care, and the limits on clients.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>
#include <string_view>

#include "engine/base/units.h"

namespace strata::http {

struct Request {
  std::string method;
  std::string path;  // without the query
  std::string body;

  // The headers that decide on access. Each is empty if absent.
  std::string host;
  std::string origin;
  std::string authorization;
  std::string api_key;  // x-api-key
  std::string accept;

  std::string client;  // Peer::identity, which the router fills in
};

struct Response {
  int status = 200;
  std::string body;
  std::string headers;  // further lines, each with its CRLF
  const char* content_type = "application/json";
  std::string note;  // for the log, so without any of the request's text
};

inline constexpr const char* kEventStream = "text/event-stream";

// What the log is told of a request, once it has been answered or its client has gone.
struct Outcome {
  std::string method;  // empty if the request's head could not be read
  std::string path;
  std::string client;
  int status = 0;  // 0 if none was sent
  bool cut_off = false;
  double seconds = 0;
  std::string note;
};

// Huge requests and replies cannot crowd out one of this size.
inline constexpr size_t kSmallBodyBytes = kMiB;

inline constexpr std::string_view kOutOfMemory =
    "the daemon is short of memory; try again later, send less, or raise ram-budget";

struct Limits {
  size_t header_bytes = 64 * kKiB;
  size_t body_bytes = 32 * kMiB;     // A full context as token ids or escaped text is under a tenth of this.
  size_t backlog_bytes = 64 * kMiB;  // of a stream that its client has yet to read
  size_t all_bodies_bytes = 256 * kMiB;  // of one listener's unanswered requests
  size_t connections = 256;  // of one listener; two of them stay well within the usual 1,024 descriptors
  // How long a request may take to arrive, however steadily.
  std::chrono::milliseconds arrival{300'000};
  // How long a client may leave its request unfinished, or its reply unread, without moving a byte.
  std::chrono::milliseconds stall{60'000};
  // The longest silence in a stream. Clients give up on a silent server.
  std::chrono::milliseconds keep_alive{10'000};
};

}  // namespace strata::http
