#include "transport/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <netdb.h>

#include <array>
#include <charconv>
#include <memory>
#include <optional>

namespace cistern {
namespace {

std::optional<sockaddr_in> interface_address(const std::string& name) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    if (name == item->ifa_name && item->ifa_addr != nullptr && item->ifa_addr->sa_family == AF_INET) {
      return *reinterpret_cast<const sockaddr_in*>(item->ifa_addr);
    }
  }
  return std::nullopt;
}

std::optional<sockaddr_in> host_address(const std::string& name, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_family = AF_INET, .ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &found) != 0) return std::nullopt;
  const sockaddr_in address = *reinterpret_cast<const sockaddr_in*>(found->ai_addr);
  ::freeaddrinfo(found);
  return address;
}

}  // namespace

Result<sockaddr_in> resolve_address(std::string_view text) {
  const size_t colon = text.find(':');
  const std::string host(text.substr(0, colon));
  uint16_t port = 0;
  if (colon != std::string_view::npos) {
    const auto parsed = std::from_chars(text.begin() + colon + 1, text.end(), port);
    if (parsed.ec != std::errc{} || parsed.ptr != text.end()) {
      return fail(EINVAL, "'{}' is not an IPv4 ADDRESS[:PORT] with a port up to 65535", printable(text));
    }
  }
  auto address = host_address(host, AI_NUMERICHOST);
  if (!address) address = interface_address(host);
  if (!address) address = host_address(host, 0);
  if (!address) return fail(EINVAL, "'{}' is no IPv4 address, interface or known host", printable(host));
  address->sin_port = htons(port);
  return *address;
}

Address format_address(const sockaddr_in& address) {
  std::array<char, INET_ADDRSTRLEN> host{};
  ::inet_ntop(AF_INET, &address.sin_addr, host.data(), host.size());
  return fmt::format("{}:{}", host.data(), ntohs(address.sin_port));
}

bool is_loopback(const sockaddr_in& address) {
  return ntohl(address.sin_addr.s_addr) >> 24U == IN_LOOPBACKNET;
}

}  // namespace cistern
