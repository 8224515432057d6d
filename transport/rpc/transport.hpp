#pragma once

#include <map>

#include "transport/async/loop.hpp"
#include "transport/bytes/bytes.hpp"
#include "transport/rpc/address.hpp"

namespace cistern::transport {

enum class Method : uint32_t {};

constexpr size_t kLargestMessage = size_t{64} << 20U;

// What has crossed the network, in bytes of payload.
struct Traffic {
  struct Counts {
    uint64_t sent = 0;
    uint64_t received = 0;
  };
  // By names such as "tcp" and "rc_mlx5".
  std::map<std::string, Counts> by_transport;
  // Of the bulk data on RDMA, what the processor had to copy, since it was not in a registered buffer.
  uint64_t copied_bytes = 0;
  // Of all that was sent and received, what data workers carried.
  uint64_t on_workers_bytes = 0;
};

// Requests and replies between daemons that know the same secret. Used only on the loop.
class Transport {
 public:
  using Handler = std::function<Async<Bytes>(Method, Bytes)>;

  virtual ~Transport() = default;

  // Fails with kUnreachable if the peer can't be reached, EKEYREJECTED if it has another secret, kNoAnswer
  // after `timeout`, or with the error of the peer's handler.
  virtual Async<Bytes> call(Address peer, Method method, Bytes request, Duration timeout) = 0;
  // The same, for a large reply.
  virtual Async<Bytes> call_for_bulk(Address peer, Method method, Bytes request, Duration timeout) {
    return call(std::move(peer), method, std::move(request), timeout);
  }
  // Fails the calls under way to a peer that has gone silent, which the network alone would never report.
  virtual void hang_up(const Address& peer) = 0;

  virtual void serve(Handler handler) = 0;
  // Lets replies that are under way go out, then disconnects.
  virtual Task<> close() = 0;
  // Once the loop has stopped: ends its own threads, which may hold on to what was sent.
  virtual void halt() {}

  [[nodiscard]] virtual const Address& address() const = 0;
  // A data worker's is asked from another thread.
  [[nodiscard]] virtual Traffic traffic() const = 0;
  // What carries bulk data between this node and a peer that it has called, such as "rc_mlx5/mlx5_0:1".
  [[nodiscard]] virtual std::string lane_to(const Address& peer) const = 0;
};

}  // namespace cistern::transport
