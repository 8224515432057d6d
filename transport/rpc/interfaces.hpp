#pragma once

#include <set>

#include "transport/rpc/address.hpp"

// This node's network interfaces, and which of them a daemon uses. All of this blocks.
namespace cistern::transport {

// Resolves what a user typed: an IP address, a host's name or an interface's, with an optional port.
Result<SocketAddress> resolve_address(std::string_view text);

// Where other nodes most likely reach this one: at its name's address, else on the interface of the default
// route, else on any. Many systems give their own name a loopback address.
SocketAddress default_address(const std::string& host_name);

struct ListenPoint {
  SocketAddress address;
  // The one that has the address, and all others in its subnet, since the kernel may route over any of them.
  std::set<std::string> interfaces;
};

// Waits a few seconds for the link, since UCX passes over one that has yet to come up and never looks again.
Result<ListenPoint> find_listen_point(const SocketAddress& address);

// The speed of the fastest interface or RDMA port. 0 if none tells.
uint64_t fastest_link_megabits();

}  // namespace cistern::transport
