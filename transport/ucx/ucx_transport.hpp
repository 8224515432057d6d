#pragma once

#include "transport/secret.hpp"
#include "transport/transport.hpp"

namespace cistern {

// Listens at `address`. On each new connection both ends prove that they know `secret`, by challenge and
// response, before any request is served. Connecting may take `connect_timeout`.
Result<std::unique_ptr<Transport>> listen_with_ucx(Loop& loop, BufferPool& pool, const sockaddr_in& address,
                                                   Secret secret, Duration connect_timeout);

}  // namespace cistern
