#pragma once

#include "transport/async/alerts.hpp"
#include "transport/rpc/secret.hpp"
#include "transport/rpc/transport.hpp"

namespace cistern::transport {

struct UcxOptions {
  SocketAddress address;
  Duration connect_timeout;
  // How many daemons there are, this one included.
  size_t nodes = 2;
  // See ParallelTransport.
  size_t workers = 0;
};

// On each new connection both ends prove that they know `secret`, by challenge and response, before any
// request is served. It uses RDMA where that works. Where the node has RDMA and TCP must do, an alert says
// why.
Result<std::unique_ptr<Transport>> listen_with_ucx(Loop& loop, BufferPool& pool, Alerts& alerts,
                                                   Secret secret, const UcxOptions& options);

}  // namespace cistern::transport
