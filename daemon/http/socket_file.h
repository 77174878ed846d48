// Claims a path for a Unix socket, and removes the socket again at the end.
//
// A lock on `<path>.lock` keeps two daemons from racing for the path. The only thing that is ever replaced
// is a socket that refuses connections, as one left by a dead process does.
#pragma once

#include <filesystem>
#include <utility>

#include "engine/base/descriptor.h"

namespace strata::http {

class SocketFile {
 public:
  // Binds the socket, for its owner and group. An Error with the path and the reason if it cannot.
  explicit SocketFile(std::filesystem::path path);
  SocketFile(const SocketFile&) = delete;
  SocketFile& operator=(const SocketFile&) = delete;
  ~SocketFile();

  [[nodiscard]] Descriptor take_socket() { return std::move(socket_); }

 private:
  void check_path() const;
  void lock();
  void remove_stale_socket() const;
  void bind();

  std::filesystem::path path_;
  Descriptor lock_;
  Descriptor socket_;
};

}  // namespace strata::http
