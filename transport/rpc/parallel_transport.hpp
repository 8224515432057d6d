#pragma once

#include <list>

#include "transport/async/waiting.hpp"
#include "transport/rpc/data_worker.hpp"

namespace cistern::transport {

// Moves bulk data on data workers, and all else on the control loop's own transport.
//
// A *channel* is a connection from a worker here to one of a peer. Channels are made in the background, one
// more whenever a peer's are all busy, so a large job has few. The control loop's connection stands in while
// there is none, as behind a firewall. The workers themselves start with the first channel.
class ParallelTransport final : public Transport {
 public:
  ParallelTransport(Loop& loop, std::unique_ptr<Transport> control, size_t workers,
                    DataWorker::Listen listen);

  Async<Bytes> call(Address peer, Method method, Bytes request, Duration timeout) override;
  Async<Bytes> call_for_bulk(Address address, Method method, Bytes request, Duration timeout) override;
  void hang_up(const Address& address) override;
  void serve(Handler handler) override { handler_ = std::move(handler); }
  Task<> close() override;
  void halt() override;
  [[nodiscard]] const Address& address() const override { return control_->address(); }
  [[nodiscard]] Traffic traffic() const override;
  [[nodiscard]] std::string lane_to(const Address& peer) const override { return control_->lane_to(peer); }

 private:
  struct Channel {
    DataWorker& worker;
    Address remote;
    size_t calls = 0;
  };
  struct Peer {
    std::list<Channel> channels;
    // When a further one may be tried.
    Instant next_try;
    bool is_hung_up = false;
  };

  Async<Bytes> answer(Method method, Bytes request);
  Task<> start_workers();
  Async<> add_channel(const Address& address, Peer& peer);
  Task<> grow(Address address, std::shared_ptr<Peer> peer);
  static Async<Bytes> ping(const Channel& channel);
  Task<> check(Address address, std::shared_ptr<Peer> peer, const Channel& channel);
  void drop_channels(const Address& address, const std::shared_ptr<Peer>& peer);

  Loop& loop_;
  std::unique_ptr<Transport> control_;
  DataWorker::Listen listen_;
  Handler handler_;
  const Handler own_handler_;
  size_t unstarted_;
  Semaphore starting_;
  std::map<Address, std::shared_ptr<Peer>> peers_;
  std::vector<DataWorker*> started_;
  std::list<DataWorker> workers_;
};

}  // namespace cistern::transport
