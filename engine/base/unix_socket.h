// Unix stream sockets by their paths, for those who listen on one or look for one.
#pragma once

#include <sys/socket.h>
#include <sys/un.h>

#include <cerrno>
#include <filesystem>

#include "engine/base/descriptor.h"

namespace strata {

inline constexpr size_t kMostSocketPathBytes = sizeof(sockaddr_un::sun_path) - 1;

inline Descriptor make_unix_socket() {
  return Descriptor(::socket(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0));
}

// `call` is bind or connect. Returns 0 or the errno value.
inline int call_with_address(int (*call)(int, const sockaddr*, socklen_t), const Descriptor& socket,
                             const std::filesystem::path& path) {
  sockaddr_un address{.sun_family = AF_UNIX};
  path.native().copy(address.sun_path, kMostSocketPathBytes);
  return call(socket.get(), reinterpret_cast<const sockaddr*>(&address), sizeof address) == 0 ? 0 : errno;
}

// Connects and hangs up. ECONNREFUSED means that nothing listens there any more.
inline int probe_socket(const std::filesystem::path& path) {
  return call_with_address(::connect, make_unix_socket(), path);
}

}  // namespace strata
