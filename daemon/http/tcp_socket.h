// The TCP address that the `listen` setting names, and a socket bound to it.
#pragma once

#include <sys/socket.h>

#include <string>
#include <string_view>

#include "engine/base/descriptor.h"

namespace strata::http {

class TcpAddress {
 public:
  // From "HOST:PORT" or "[IPV6]:PORT". Of a name's addresses, one of IPv4 is preferred. An Error if it has
  // none.
  explicit TcpAddress(std::string_view text);

  [[nodiscard]] bool is_loopback() const;
  // In numbers.
  [[nodiscard]] std::string text() const;

  // Port 0 becomes the port that the kernel chose. An Error with the address and the reason if it cannot.
  [[nodiscard]] Descriptor bind();

 private:
  sockaddr_storage address_{};
  socklen_t size_ = 0;
};

// "name:80" and "name" give "name", and "[::1]:80" gives "::1".
std::string_view host_of(std::string_view authority);

// False for anything that is not an address in numbers.
bool is_loopback_address(std::string_view host);

}  // namespace strata::http
