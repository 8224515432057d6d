#pragma once

#include "daemon/options/options.hpp"
#include "transport/ucx/ucx_transport.hpp"

namespace cistern::daemon {

// Where --listen says; else where other nodes reach this one, or on loopback if there are none. Blocks.
Result<std::unique_ptr<Transport>> listen_as_asked(Loop& loop, BufferPool& buffers, Alerts& alerts,
                                                   Secret secret, const MountOptions& options,
                                                   size_t workers);

}  // namespace cistern::daemon
