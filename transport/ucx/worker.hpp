#pragma once

#include <set>
#include <string>

#include "transport/address.hpp"
#include "transport/bytes.hpp"
#include "transport/runtime/loop.hpp"

struct ucp_ep;

namespace cistern::ucx {

using Endpoint = ucp_ep*;

// Precedes every message. Its first field stays where it is in all versions.
struct Header {
  uint32_t version = 0;
  uint32_t kind = 0;
  uint64_t call = 0;
  uint32_t method = 0;
  int32_t error = 0;
  // Of the payload.
  uint64_t checksum = 0;
};

// What a worker tells its user. These run inside UCX's progress, so they must not call the worker.
class WorkerEvents {
 public:
  virtual ~WorkerEvents() = default;
  virtual void on_accepted(Endpoint endpoint) = 0;
  virtual void on_broken(Endpoint endpoint, std::string_view reason) = 0;
  // Asked before memory is spent on a message.
  virtual bool admits(Endpoint endpoint, size_t size) = 0;
  virtual void on_message(Endpoint endpoint, const Header& header, Bytes payload) = 0;
};

// What UCX would use here, as "transport/device", and its version.
Result<std::set<std::string>> find_lanes();
std::string version();

// One UCX worker and its listener, driven by the loop: the only code that includes UCX.
class Worker {
 public:
  static Result<std::unique_ptr<Worker>> listen(Loop& loop, BufferPool& pool, sockaddr_in address,
                                                WorkerEvents& events);
  virtual ~Worker() = default;

  [[nodiscard]] virtual Address address() const = 0;
  virtual Result<Endpoint> connect(const sockaddr_in& peer) = 0;
  // Large payloads go by rendezvous, without a copy. A failure shows as `on_broken`.
  virtual void send(Endpoint endpoint, const Header& header, Bytes payload) = 0;
  // No event for the endpoint follows.
  virtual void disconnect(Endpoint endpoint) = 0;
  [[nodiscard]] virtual bool sending() const = 0;
  [[nodiscard]] virtual std::set<std::string> lanes(Endpoint endpoint) const = 0;
};

}  // namespace cistern::ucx
