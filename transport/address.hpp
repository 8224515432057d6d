#pragma once

#include <netinet/in.h>

#include <string>
#include <string_view>

#include "transport/runtime/error.hpp"

namespace cistern {

// Where a daemon listens, as "a.b.c.d:port".
using Address = std::string;

// Resolves what a user typed: an IPv4 address, a host's name or an interface's, with an optional port.
Result<sockaddr_in> resolve_address(std::string_view text);
// UCX passes over an interface whose link has yet to come up, and never looks again. Blocks for a few
// seconds.
Result<> await_link(const sockaddr_in& address);
Address format_address(const sockaddr_in& address);
bool is_loopback(const sockaddr_in& address);

}  // namespace cistern
