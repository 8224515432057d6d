#include "transport/rpc/address.hpp"

#include <arpa/inet.h>
#include <netdb.h>

#include <algorithm>
#include <array>
#include <charconv>
#include <cstring>

namespace cistern::transport {
namespace {

std::vector<SocketAddress> addresses_of(const std::string& name, int flags) {
  const addrinfo hints{.ai_flags = flags, .ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  std::vector<SocketAddress> found;
  if (::getaddrinfo(name.c_str(), nullptr, &hints, &first) != 0) return found;
  for (const addrinfo* item = first; item != nullptr; item = item->ai_next)
    found.emplace_back(*item->ai_addr);
  ::freeaddrinfo(first);
  std::ranges::stable_sort(found, {}, &SocketAddress::is_ipv6);
  return found;
}

}  // namespace

SocketAddress::SocketAddress(const sockaddr& address) {
  storage_.sin6_family = address.sa_family;
  std::memcpy(&storage_, &address, size());
}

Result<SocketAddress> SocketAddress::parse(std::string_view text) {
  LET(const HostAndPort parts, HostAndPort::parse(text));
  const auto found = addresses_of(parts.host, AI_NUMERICHOST);
  if (found.empty()) return fail(EINVAL, "'{}' is no IP address", printable(text));
  return found.front().with_port(parts.port);
}

std::span<const uint8_t> SocketAddress::host_bytes() const {
  if (is_ipv6()) return storage_.sin6_addr.s6_addr;
  return {reinterpret_cast<const uint8_t*>(&storage_) + offsetof(sockaddr_in, sin_addr), sizeof(in_addr)};
}

std::string SocketAddress::host() const {
  std::array<char, INET6_ADDRSTRLEN> text{};
  ::inet_ntop(storage_.sin6_family, host_bytes().data(), text.data(), text.size());
  return text.data();
}

Address SocketAddress::text() const {
  return fmt::format("{}:{}", is_ipv6() ? "[" + host() + "]" : host(), ntohs(storage_.sin6_port));
}

SocketAddress SocketAddress::with_port(uint16_t port) const {
  SocketAddress changed = *this;
  changed.storage_.sin6_port = htons(port);
  return changed;
}

bool SocketAddress::is_loopback() const {
  return is_ipv6() ? IN6_IS_ADDR_LOOPBACK(&storage_.sin6_addr) : host_bytes()[0] == IN_LOOPBACKNET;
}

bool SocketAddress::is_link_local() const {
  return is_ipv6() ? IN6_IS_ADDR_LINKLOCAL(&storage_.sin6_addr) : host().starts_with("169.254.");
}

bool SocketAddress::is_wildcard() const {
  return std::ranges::all_of(host_bytes(), [](uint8_t byte) { return byte == 0; });
}

Result<HostAndPort> HostAndPort::parse(std::string_view text) {
  const bool is_bracketed = text.starts_with('[') && text.contains(']');
  const bool is_bare_ipv6 = !is_bracketed && std::ranges::count(text, ':') > 1;
  const size_t end = is_bracketed ? text.find(']') + 1 : is_bare_ipv6 ? text.size() : text.find(':');
  HostAndPort parts{std::string(is_bracketed ? text.substr(1, end - 2) : text.substr(0, end))};
  if (end >= text.size()) return parts;
  const auto parsed = std::from_chars(text.begin() + end + 1, text.end(), parts.port);
  if (text[end] == ':' && parsed.ec == std::errc{} && parsed.ptr == text.end()) return parts;
  return fail(EINVAL, "'{}' is not an ADDRESS[:PORT] with a port up to 65535", printable(text));
}

std::vector<SocketAddress> look_up_host(const std::string& name) { return addresses_of(name, 0); }

}  // namespace cistern::transport
