#include "transport/rpc/parallel_transport.hpp"

#include <spdlog/spdlog.h>
#include <sstream>

namespace cistern::transport {
namespace {

// Beyond the numbers of all .proto files. The first is answered with a line for each worker's address.
constexpr Method kListWorkers{UINT32_MAX};
constexpr Method kPing{UINT32_MAX - 1};
// One call is on the wire while the other is being checked.
constexpr size_t kBusy = 2;
constexpr Duration kTimeout = 10s;
constexpr Duration kAfterFailure = 60s;

}  // namespace

ParallelTransport::ParallelTransport(Loop& loop, std::unique_ptr<Transport> control, size_t workers,
                                     DataWorker::Listen listen)
    : loop_(loop),
      control_(std::move(control)),
      listen_(std::move(listen)),
      own_handler_([this](Method method, Bytes request) { return answer(method, std::move(request)); }),
      unstarted_(workers),
      starting_(loop, 1) {
  control_->serve([this](Method method, Bytes request) {
    return method != kListWorkers && handler_ ? handler_(method, std::move(request))
                                              : answer(method, std::move(request));
  });
}

Async<Bytes> ParallelTransport::answer(Method method, Bytes request) {
  if (method == kPing) co_return Bytes{};
  if (method != kListWorkers && !handler_) co_return fail(ErrorKind::kWrongNode);
  if (method != kListWorkers) co_return co_await handler_(method, std::move(request));
  co_await start_workers();
  std::string lines;
  for (const DataWorker* const worker : started_) lines += worker->address() + "\n";
  co_return Bytes::from(std::move(lines));
}

Task<> ParallelTransport::start_workers() {
  const auto turn = co_await starting_.acquire();
  for (; unstarted_ > 0; --unstarted_) {
    DataWorker& worker = workers_.emplace_back(loop_);
    const auto started = co_await worker.start(listen_, own_handler_);
    if (started) started_.push_back(&worker);
    if (!started) spdlog::warn("a data worker does not start: {}", started.error().text());
  }
}

Async<Bytes> ParallelTransport::call(Address peer, Method method, Bytes request, Duration timeout) {
  return control_->call(std::move(peer), method, std::move(request), timeout);
}

Async<Bytes> ParallelTransport::call_for_bulk(Address address, Method method, Bytes request,
                                              Duration timeout) {
  std::shared_ptr<Peer>& known = peers_[address];
  const std::shared_ptr<Peer> peer = known ? known : known = std::make_shared<Peer>();
  const Instant began = Clock::now();
  const auto channel = std::ranges::min_element(peer->channels, {}, &Channel::calls);
  const bool has_none = channel == peer->channels.end();
  if ((has_none || (channel->calls >= kBusy && peer->channels.size() < started_.size())) &&
      began >= peer->next_try) {
    peer->next_try = Instant::max();
    loop_.spawn([this, address, peer] { return grow(address, peer); });
  }
  if (!has_none) {
    ++channel->calls;
    auto reply = co_await channel->worker.call(channel->remote, method, request, timeout);
    --channel->calls;
    if (reply || !is_unreachable(reply.error()) || peer->is_hung_up) co_return reply;
    // A slow answer is no fault of the channel.
    if (reply.error().kind == ErrorKind::kNoAnswer) {
      loop_.spawn([this, address, peer, channel] { return check(address, peer, *channel); });
      co_return reply;
    }
    drop_channels(address, peer);
  }
  co_return co_await control_->call(std::move(address), method, std::move(request),
                                    timeout - (Clock::now() - began));
}

Task<> ParallelTransport::grow(Address address, std::shared_ptr<Peer> peer) {
  const auto added = co_await add_channel(address, *peer);
  peer->next_try = Clock::now() + (added ? 0s : kAfterFailure);
  if (!added) spdlog::debug("no data worker reaches {}: {}", address, added.error().text());
}

Async<> ParallelTransport::add_channel(const Address& address, Peer& peer) {
  co_await start_workers();
  if (started_.empty()) co_return fail(ENODEV);
  CO_LET(const Bytes listed, co_await control_->call(address, kListWorkers, {}, kTimeout));
  std::vector<Address> remotes;
  std::istringstream lines{std::string(listed.view)};
  for (std::string line; std::getline(lines, line);) remotes.push_back(line);
  if (remotes.empty()) co_return fail(ENODEV);
  // Each pair of nodes begins at other workers.
  const size_t place =
      std::hash<std::string>()(control_->address() + address) % UINT32_MAX + peer.channels.size();
  const Channel channel{*started_[place % started_.size()], remotes[place % remotes.size()]};
  CO_TRY(co_await ping(channel));
  peer.channels.push_back(channel);
  co_return Result<>{};
}

Async<Bytes> ParallelTransport::ping(const Channel& channel) {
  return channel.worker.call(channel.remote, kPing, {}, kTimeout);
}

Task<> ParallelTransport::check(Address address, std::shared_ptr<Peer> peer, const Channel& channel) {
  if (!co_await ping(channel)) drop_channels(address, peer);
}

// Calls that are under way on them fail, and are made again on the control loop's connection.
void ParallelTransport::drop_channels(const Address& address, const std::shared_ptr<Peer>& peer) {
  const auto known = peers_.find(address);
  if (known == peers_.end() || known->second != peer) return;
  for (const Channel& channel : peer->channels) channel.worker.hang_up(channel.remote);
  known->second = std::make_shared<Peer>(Peer{.next_try = Clock::now() + kTimeout});
}

void ParallelTransport::hang_up(const Address& address) {
  control_->hang_up(address);
  const auto known = peers_.extract(address);
  if (!known) return;
  known.mapped()->is_hung_up = true;
  for (const Channel& channel : known.mapped()->channels) channel.worker.hang_up(channel.remote);
}

Task<> ParallelTransport::close() {
  const auto turn = co_await starting_.acquire();
  unstarted_ = 0;
  std::ignore = co_await for_each_concurrently(loop_, started_.size(), started_.size(),
                                               [this](size_t index) { return started_[index]->close(); });
  co_await control_->close();
}

void ParallelTransport::halt() {
  started_.clear();
  for (DataWorker& worker : workers_) worker.halt();
}

Traffic ParallelTransport::traffic() const {
  Traffic sum = control_->traffic();
  for (const DataWorker* const worker : started_) {
    const Traffic own = worker->traffic();
    sum.copied_bytes += own.copied_bytes;
    for (const auto& [name, counts] : own.by_transport) {
      sum.by_transport[name].sent += counts.sent;
      sum.by_transport[name].received += counts.received;
      sum.on_workers_bytes += counts.sent + counts.received;
    }
  }
  return sum;
}

}  // namespace cistern::transport
