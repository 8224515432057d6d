#include "transport/rpc/interfaces.hpp"

#include <ifaddrs.h>
#include <net/if.h>
#include <unistd.h>

#include <algorithm>
#include <fstream>
#include <thread>

#include <filesystem>
#include "transport/base/time.hpp"

namespace cistern::transport {
namespace {

// One address of one interface.
struct Interface {
  std::string name;
  SocketAddress address;
  SocketAddress mask;
  bool is_running;
  bool is_loopback;

  [[nodiscard]] bool has(const SocketAddress& wanted) const {
    return wanted.is_loopback() ? is_loopback : wanted.host() == address.host();
  }

  [[nodiscard]] bool shares_subnet(const SocketAddress& other) const {
    if (other.is_ipv6() != address.is_ipv6()) return false;
    for (size_t index = 0; const uint8_t bits : mask.host_bytes()) {
      if (((address.host_bytes()[index] ^ other.host_bytes()[index]) & bits) != 0) return false;
      ++index;
    }
    return true;
  }
};

// IPv4 comes first. UCX uses no link-local address.
std::vector<Interface> list_interfaces() {
  std::vector<Interface> found;
  ifaddrs* first = nullptr;
  if (::getifaddrs(&first) != 0) return found;
  for (const ifaddrs* item = first; item != nullptr; item = item->ifa_next) {
    const int family = item->ifa_addr == nullptr ? AF_UNSPEC : item->ifa_addr->sa_family;
    if ((family != AF_INET && family != AF_INET6) || SocketAddress(*item->ifa_addr).is_link_local()) continue;
    const std::string label = item->ifa_name;  // "eth0:1" for an alias
    found.push_back({label.substr(0, label.find(':')), SocketAddress(*item->ifa_addr),
                     SocketAddress(*item->ifa_netmask), (item->ifa_flags & IFF_RUNNING) != 0,
                     (item->ifa_flags & IFF_LOOPBACK) != 0});
  }
  ::freeifaddrs(first);
  std::ranges::stable_sort(found, {}, [](const Interface& one) { return one.address.is_ipv6(); });
  return found;
}

std::string default_route_interface() {
  std::ifstream routes("/proc/net/route");
  for (std::string name, destination, rest; routes >> name >> destination && std::getline(routes, rest);) {
    if (destination == "00000000") return name;
  }
  return {};
}

}  // namespace

Result<SocketAddress> resolve_address(std::string_view text) {
  LET(const HostAndPort parts, HostAndPort::parse(text));
  const auto interfaces = list_interfaces();
  const auto named = std::ranges::find(interfaces, parts.host, &Interface::name);
  if (named != interfaces.end()) return named->address.with_port(parts.port);
  if (::if_nametoindex(parts.host.c_str()) != 0)
    return fail(EADDRNOTAVAIL, "the interface {} has no address that others can use", printable(parts.host));
  const auto found = look_up_host(parts.host);
  if (found.empty())
    return fail(EINVAL, "'{}' is no IP address, interface or known host", printable(parts.host));
  return found.front().with_port(parts.port);
}

SocketAddress default_address(const std::string& host_name) {
  std::vector<Interface> outer = list_interfaces();
  std::erase_if(outer, [](const Interface& one) { return one.is_loopback; });
  for (const SocketAddress& named : look_up_host(host_name)) {
    if (std::ranges::any_of(outer, [&](const Interface& one) { return one.has(named); })) return named;
  }
  const auto merit = [routed = default_route_interface()](const Interface& one) {
    return std::pair(one.is_running, one.name == routed);
  };
  const auto best = std::ranges::max_element(outer, {}, merit);
  return best != outer.end() && best->is_running ? best->address : *SocketAddress::parse("127.0.0.1");
}

Result<ListenPoint> find_listen_point(const SocketAddress& address) {
  if (address.is_wildcard()) return fail(EINVAL, "other nodes can't connect to {}", address.host());
  for (const Instant deadline = Clock::now() + 3s;; std::this_thread::sleep_for(20ms)) {
    const auto interfaces = list_interfaces();
    const auto own = std::ranges::find_if(interfaces, [&](const Interface& one) { return one.has(address); });
    if (own == interfaces.end())
      return fail(EADDRNOTAVAIL, "no interface has the address {}, or it is link-local", address.host());
    if (::access(("/sys/class/net/" + own->name).c_str(), F_OK) != 0)
      return fail(ENODEV, "UCX can't use {}, since /sys is another network namespace's", own->name);
    ListenPoint point{address, {own->name}};
    for (const Interface& other : interfaces) {
      if (other.is_running && other.shares_subnet(address)) point.interfaces.insert(other.name);
    }
    if (own->is_running) return point;
    if (Clock::now() > deadline) return fail(ENETDOWN, "the link of {} is down", own->name);
  }
}

uint64_t fastest_link_megabits() {
  using Folder = std::filesystem::directory_iterator;
  double fastest = 0;
  const auto note = [&](const std::filesystem::path& file, double megabits_in_unit) {
    if (double speed = 0; std::ifstream(file) >> speed) fastest = std::max(fastest, speed * megabits_in_unit);
  };
  std::error_code error;
  for (const auto& interface : Folder("/sys/class/net", error)) {
    // A virtual one has a speed that means nothing.
    if (std::filesystem::exists(interface.path() / "device", error)) note(interface.path() / "speed", 1);
  }
  for (const auto& device : Folder("/sys/class/infiniband", error)) {
    for (const auto& port : Folder(device.path() / "ports", error)) note(port.path() / "rate", 1000);
  }
  return static_cast<uint64_t>(fastest);
}

}  // namespace cistern::transport
