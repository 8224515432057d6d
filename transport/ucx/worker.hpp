#pragma once

#include <set>
#include <string>

#include "transport/async/loop.hpp"
#include "transport/bytes/bytes.hpp"
#include "transport/rpc/transport.hpp"
#include "transport/ucx/settings.hpp"

struct ucp_ep;

namespace cistern::transport::ucx {

using Endpoint = ucp_ep*;

// Precedes every message. Its first field stays where it is in all versions.
struct Header {
  uint32_t version = 0;
  uint32_t kind = 0;
  uint64_t call = 0;
  uint32_t method = 0;
  int16_t error = 0;
  ErrorKind error_kind{};
  // Of the payload.
  uint64_t checksum = 0;
};

// What a worker tells its user. These run inside UCX's progress, so they must not call the worker.
class WorkerEvents {
 public:
  virtual ~WorkerEvents() = default;
  virtual void on_accepted(Endpoint endpoint) = 0;
  virtual void on_broken(Endpoint endpoint, std::string_view status) = 0;
  // Asked before memory is spent on a message.
  virtual bool admits(Endpoint endpoint, size_t size) = 0;
  virtual void on_message(Endpoint endpoint, const Header& header, Bytes payload) = 0;
};

std::string version();

// What carries an endpoint's messages, each as "transport/device".
struct Lanes {
  std::string small;
  std::string bulk;
};

inline std::string transport_of(const std::string& lane) { return lane.substr(0, lane.find('/')); }

// One UCX context and its worker, driven by the loop.
//
// With RDMA, no memory is registered but the pool, once. A payload in the pool goes by rendezvous, without a
// copy. Any other is copied through UCX's own buffers, as is one for which the receiver's pool has no room.
class Worker {
 public:
  // EPROTONOSUPPORT if UCX does not start with these settings and the environment's.
  static Result<std::unique_ptr<Worker>> create(Loop& loop, BufferPool& pool, const Settings& settings,
                                                WorkerEvents& events);
  virtual ~Worker() = default;

  // Returns the address, with its port.
  virtual Result<Address> listen(const SocketAddress& address) = 0;
  virtual Result<Endpoint> connect(const SocketAddress& peer) = 0;
  // A failure shows as `on_broken`.
  virtual void send(Endpoint endpoint, const Header& header, Bytes payload) = 0;
  // No event for the endpoint follows.
  virtual void disconnect(Endpoint endpoint) = 0;

  [[nodiscard]] virtual bool sending() const = 0;
  [[nodiscard]] virtual bool has_rdma() const = 0;
  // Final once a message has come.
  [[nodiscard]] virtual Lanes lanes(Endpoint endpoint) const = 0;
  // See Traffic.
  [[nodiscard]] virtual uint64_t copied_bytes() const = 0;
};

}  // namespace cistern::transport::ucx
