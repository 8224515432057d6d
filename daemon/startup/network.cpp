#include "daemon/startup/network.hpp"

#include "transport/rpc/interfaces.hpp"

namespace cistern::daemon {
namespace {

Result<SocketAddress> listening_address(const MountOptions& options) {
  LET(const HostAndPort asked, HostAndPort::parse(options.listen));
  if (!asked.host.empty()) return resolve_address(options.listen);
  return (options.nodes == 1 ? *SocketAddress::parse("127.0.0.1") : default_address(host_name()))
      .with_port(asked.port);
}

}  // namespace

Result<std::unique_ptr<Transport>> listen_as_asked(Loop& loop, BufferPool& buffers, Alerts& alerts,
                                                   Secret secret, const MountOptions& options,
                                                   size_t workers) {
  const auto address = listening_address(options);
  auto transport = address ? listen_with_ucx(loop, buffers, alerts, std::move(secret),
                                             {*address, options.peer_timeout(), options.nodes, workers})
                           : Failure(address.error());
  if (transport) return transport;
  const Error& error = transport.error();
  return fail(error, "{}; {}", error.text(),
              error.code == EPROTONOSUPPORT
                  ? "try it without the UCX_* variables"
                  : "give --listen an address or interface of this node, and a free port or none");
}

}  // namespace cistern::daemon
