#pragma once

#include <thread>

#include "transport/async/alerts.hpp"
#include "transport/rpc/transport.hpp"

namespace cistern::transport {

// A thread with a loop and a transport of its own. All of this is called on the control loop.
class DataWorker {
 public:
  // It is called on the worker's thread.
  using Listen = std::function<Result<std::unique_ptr<Transport>>(Loop&, Alerts&)>;

  explicit DataWorker(Loop& control);
  ~DataWorker() { halt(); }
  // Only once the control loop has stopped.
  void halt();

  // Requests that come to it are answered by `handler`, on the control loop.
  Async<> start(Listen listen, const Transport::Handler& handler);
  // These as Transport's, once it has started.
  Async<Bytes> call(Address peer, Method method, Bytes request, Duration timeout);
  void hang_up(Address peer);
  Async<> close();
  [[nodiscard]] const Address& address() const { return transport_->address(); }
  [[nodiscard]] Traffic traffic() const { return transport_->traffic(); }

 private:
  Loop& control_;
  Loop loop_;
  // The control loop's transport meets the same faults, and tells of them.
  Alerts alerts_{loop_};
  std::unique_ptr<Transport> transport_;
  std::jthread thread_;
};

}  // namespace cistern::transport
