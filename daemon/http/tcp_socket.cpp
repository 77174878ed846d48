#include "daemon/http/tcp_socket.h"

#include <arpa/inet.h>
#include <netdb.h>
#include <netinet/tcp.h>

#include <array>
#include <cerrno>
#include <cstring>
#include <memory>

#include "engine/base/error.h"
#include "engine/base/strings.h"

namespace strata::http {

TcpAddress::TcpAddress(std::string_view text) {
  const std::string host(host_of(text));
  const std::string port(text.substr(text.rfind(':') + 1));
  const addrinfo hints{.ai_flags = AI_NUMERICSERV, .ai_socktype = SOCK_STREAM};
  addrinfo* list = nullptr;
  if (const int error = ::getaddrinfo(host.c_str(), port.c_str(), &hints, &list); error != 0) {
    throw Error("cannot listen on {}: {}; give --listen an address of this machine, such as 127.0.0.1:8080",
                printable(text), ::gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, decltype(&::freeaddrinfo)> owner(list, ::freeaddrinfo);

  const addrinfo* chosen = list;
  while (chosen != nullptr && chosen->ai_family != AF_INET) chosen = chosen->ai_next;
  if (chosen == nullptr) chosen = list;
  size_ = chosen->ai_addrlen;
  std::memcpy(&address_, chosen->ai_addr, size_);
}

bool TcpAddress::is_loopback() const { return is_loopback_address(host_of(text())); }

std::string TcpAddress::text() const {
  std::array<char, NI_MAXHOST> host{};
  std::array<char, NI_MAXSERV> port{};
  ::getnameinfo(reinterpret_cast<const sockaddr*>(&address_), size_, host.data(), host.size(), port.data(),
                port.size(), NI_NUMERICHOST | NI_NUMERICSERV);
  return address_.ss_family == AF_INET6 ? fmt::format("[{}]:{}", host.data(), port.data())
                                        : fmt::format("{}:{}", host.data(), port.data());
}

Descriptor TcpAddress::bind() {
  const auto check = [&](int result) {
    if (result >= 0) return result;
    const int number = errno;
    throw Error("cannot listen on {}: {}; choose another --listen", text(), errno_text(number));
  };
  Descriptor socket(check(::socket(address_.ss_family, SOCK_STREAM | SOCK_CLOEXEC | SOCK_NONBLOCK, 0)));

  // Connections inherit these. Without the second a token would wait for the last one to be acknowledged,
  // and without the third a client that vanished would stay for ever.
  const int on = 1;
  check(::setsockopt(socket.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof on));
  check(::setsockopt(socket.get(), IPPROTO_TCP, TCP_NODELAY, &on, sizeof on));
  check(::setsockopt(socket.get(), SOL_SOCKET, SO_KEEPALIVE, &on, sizeof on));

  auto* address = reinterpret_cast<sockaddr*>(&address_);
  check(::bind(socket.get(), address, size_));
  check(::getsockname(socket.get(), address, &size_));
  return socket;
}

std::string_view host_of(std::string_view authority) {
  if (authority.starts_with('[')) return authority.substr(1, authority.find(']') - 1);
  return authority.substr(0, authority.rfind(':'));
}

bool is_loopback_address(std::string_view host) {
  const std::string text(host);
  in_addr four{};
  if (::inet_pton(AF_INET, text.c_str(), &four) == 1)
    return ntohl(four.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
  in6_addr six{};
  return ::inet_pton(AF_INET6, text.c_str(), &six) == 1 &&
         std::memcmp(&six, &in6addr_loopback, sizeof six) == 0;
}

}  // namespace strata::http
