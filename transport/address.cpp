#include "transport/address.hpp"

#include <arpa/inet.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>
#include <unistd.h>

#include <array>
#include <charconv>
#include <memory>
#include <optional>
#include <thread>

#include "transport/runtime/time.hpp"

namespace cistern {
namespace {

struct Interface {
  std::string name;
  sockaddr_in address;
  bool running;
};

template <class Match>
std::optional<Interface> find_interface(Match matches) {
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return std::nullopt;
  const std::unique_ptr<ifaddrs, decltype(&::freeifaddrs)> owner(first, ::freeifaddrs);
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    if (item->ifa_addr == nullptr || item->ifa_addr->sa_family != AF_INET) continue;
    Interface found{item->ifa_name, *reinterpret_cast<const sockaddr_in*>(item->ifa_addr),
                    (item->ifa_flags & IFF_RUNNING) != 0};
    if (matches(found)) return found;
  }
  return std::nullopt;
}

std::optional<sockaddr_in> interface_address(const std::string& name) {
  const auto found = find_interface([&](const Interface& item) { return item.name == name; });
  return found ? std::optional(found->address) : std::nullopt;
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

Result<> await_link(const sockaddr_in& address) {
  const auto has_it = [&](const Interface& item) {
    return is_loopback(address) ? is_loopback(item.address)
                                : item.address.sin_addr.s_addr == address.sin_addr.s_addr;
  };
  for (const Instant deadline = Clock::now() + 3s;; std::this_thread::sleep_for(20ms)) {
    const auto found = find_interface(has_it);
    if (!found)
      return fail(EADDRNOTAVAIL, "no interface that is up has the address {}", format_address(address));
    const std::string device = found->name.substr(0, found->name.find(':'));
    if (::access(("/sys/class/net/" + device).c_str(), F_OK) != 0) {
      return fail(ENODEV, "UCX can't use {}, since /sys is another network namespace's", device);
    }
    if (found->running) return {};
    if (Clock::now() > deadline) return fail(ENETDOWN, "the link of {} is down", device);
  }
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
