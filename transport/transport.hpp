#pragma once

#include "transport/address.hpp"
#include "transport/bytes.hpp"
#include "transport/runtime/loop.hpp"

namespace cistern {

enum class Method : uint32_t {};

constexpr size_t kLargestMessage = size_t{64} << 20U;

// Requests and replies between daemons that know the same secret. Used only on the loop.
class Transport {
 public:
  using Handler = std::function<Async<Bytes>(Method, Bytes)>;

  virtual ~Transport() = default;

  // Fails with EHOSTUNREACH if the peer can't be reached, EKEYREJECTED if it has another secret, ETIMEDOUT
  // after `timeout`, or with the error of the peer's handler.
  virtual Async<Bytes> call(Address peer, Method method, Bytes request, Duration timeout) = 0;
  // Fails the calls under way to a peer that has gone silent, which the network alone would never report.
  virtual void hang_up(const Address& peer) = 0;

  virtual void serve(Handler handler) = 0;
  // Lets replies that are under way go out, then disconnects.
  virtual Task<> close() = 0;

  [[nodiscard]] virtual const Address& address() const = 0;
  // The network paths in use, such as "tcp"; "self" without peers.
  [[nodiscard]] virtual std::string lanes() const = 0;
};

inline bool is_unreachable(const Error& error) {
  return error.code == EHOSTUNREACH || error.code == ETIMEDOUT;
}

}  // namespace cistern
