// HTTP's requests and responses, as far as the routes care, and the limits on clients.
#pragma once

#include <chrono>
#include <cstddef>
#include <string>

#include "engine/base/units.h"

namespace strata::http {

struct Request {
  std::string method;
  std::string path;  // without the query
  std::string body;
};

struct Response {
  int status = 200;
  std::string body;     // JSON
  std::string headers;  // further lines, each with its CRLF
};

struct Limits {
  size_t header_bytes = 64 * kKiB;
  size_t body_bytes = 32 * kMiB;     // A full context as token ids or escaped text is under a tenth of this.
  size_t backlog_bytes = 64 * kMiB;  // of a stream that its client has yet to read
  // How long a client may leave its request unfinished, or its reply unread, without moving a byte.
  std::chrono::milliseconds stall{60'000};
  // The longest silence in a stream. Clients give up on a silent server.
  std::chrono::milliseconds keep_alive{10'000};
};

}  // namespace strata::http
