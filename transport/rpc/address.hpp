#pragma once

#include <netinet/in.h>

#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "transport/base/error.hpp"

namespace cistern::transport {

// Where a daemon listens, as "10.0.0.1:7000" or "[fd00::1]:7000".
using Address = std::string;

// An IPv4 or IPv6 address, and a port.
class SocketAddress {
 public:
  explicit SocketAddress(const sockaddr& address);
  // Takes only numbers, so it never blocks.
  static Result<SocketAddress> parse(std::string_view text);

  [[nodiscard]] const sockaddr* get() const { return reinterpret_cast<const sockaddr*>(&storage_); }
  [[nodiscard]] socklen_t size() const { return is_ipv6() ? sizeof(sockaddr_in6) : sizeof(sockaddr_in); }
  [[nodiscard]] bool is_ipv6() const { return storage_.sin6_family == AF_INET6; }
  // In network order.
  [[nodiscard]] std::span<const uint8_t> host_bytes() const;
  [[nodiscard]] std::string host() const;
  [[nodiscard]] Address text() const;
  [[nodiscard]] SocketAddress with_port(uint16_t port) const;

  [[nodiscard]] bool is_loopback() const;
  [[nodiscard]] bool is_link_local() const;
  [[nodiscard]] bool is_wildcard() const;

 private:
  // Large enough for both families, which have the port in the same place.
  sockaddr_in6 storage_{};
};

// As it was typed. Either part may be missing.
struct HostAndPort {
  std::string host;
  uint16_t port = 0;

  static Result<HostAndPort> parse(std::string_view text);
};

// The addresses of a host's name, those of IPv4 first. Blocks.
std::vector<SocketAddress> look_up_host(const std::string& name);

}  // namespace cistern::transport
