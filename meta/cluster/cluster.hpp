#pragma once

#include <atomic>
#include <optional>

#include "meta/cluster/detours.hpp"
#include "meta/cluster/epoch_history.hpp"
#include "meta/cluster/placement.hpp"
#include "transport/async/alerts.hpp"
#include "transport/base/backoff.hpp"
#include "transport/rpc/rpc.hpp"

namespace cistern::meta {

// This node's view of the job, and calls to other nodes by rank or by role. Any request may arrive twice.
class Cluster {
 public:
  using Listener = std::function<void(const Epoch& before)>;

  Cluster(Loop& loop, Rpc& rpc, Alerts& alerts, Member self, Duration peer_timeout);

  [[nodiscard]] Loop& loop() const { return loop_; }
  [[nodiscard]] Rpc& rpc() const { return rpc_; }
  [[nodiscard]] Alerts& alerts() const { return alerts_; }
  [[nodiscard]] Rank self() const { return Rank{self_.rank()}; }
  [[nodiscard]] const Member& process() const { return self_; }
  [[nodiscard]] Duration peer_timeout() const { return peer_timeout_; }
  // The silence after which a node counts as lost. The sequencer raises it above the peer timeout while its
  // work on a long backlog may block it for longer, since a successor's would too.
  [[nodiscard]] Duration loss_timeout() const { return loss_timeout_; }
  void set_loss_timeout(Duration timeout) { loss_timeout_ = std::max(peer_timeout_, timeout); }
  // Long enough for two failures to be got over, one after the other.
  [[nodiscard]] Duration failover_timeout() const { return 3 * loss_timeout() + 5s; }

  [[nodiscard]] const Epoch& epoch() const { return epoch_; }
  // Null if there is none.
  [[nodiscard]] const Member* member(Rank rank) const;
  // Where in the epoch a member is listed.
  [[nodiscard]] size_t place_of(Rank rank) const { return places_.at(rank); }
  [[nodiscard]] bool is_member(Rank rank) const { return rank == self() ? is_in_ : member(rank) != nullptr; }
  [[nodiscard]] bool is_sequencer() const { return is_in_ && epoch_.sequencer() == self_.rank(); }
  [[nodiscard]] bool is_follower() const {
    return is_in_ && !is_sequencer() && holds_journal(epoch_, self_.rank());
  }
  [[nodiscard]] bool is_home(uint64_t key) const { return is_in_ && home_of(epoch_, key) == self(); }
  [[nodiscard]] std::vector<Rank> ranks() const;
  [[nodiscard]] bool members_have_changed() const { return epoch_.number() > 1; }
  // Whether it is a member now that was none in `before`, or has been away since.
  [[nodiscard]] bool has_arrived(Rank rank, const Epoch& before) const;

  // The epoch since which both that member and the sequencer have been what they are.
  [[nodiscard]] uint64_t tenure_of(Rank rank) const { return std::max(epoch_.term(), joined_in(rank)); }

  // Ignores an epoch that is not newer, or is another job's; and a first one that lacks this process.
  void adopt(Epoch epoch);
  void adopt(const EpochUpdate& update);
  // For a node that knows the epoch of that number.
  [[nodiscard]] EpochUpdate update_from(uint64_t known) const { return history_.update(known, epoch_); }
  // `listener` is called on the spot, before anything else sees the new epoch.
  void on_epoch(Listener listener) { listeners_.push_back(std::move(listener)); }
  // On the sequencer: whether all members know the present epoch.
  [[nodiscard]] bool is_installed() const { return installed_ == epoch_.number(); }
  void note_installed() {
    installed_ = epoch_.number();
    epoch_changed_.notify_all();
  }
  // Also notified when the lease comes back.
  AsyncCondVar& epoch_changed() { return epoch_changed_; }

  // While the lease lasts, no epoch can exclude this node. These two may be called from any thread.
  [[nodiscard]] bool has_lease() const { return Clock::now() < lease_end_.load(); }
  [[nodiscard]] bool has_lease_in(uint64_t tenure) const { return tenure_ == tenure && has_lease(); }
  // Whether this node's journal has every change that has been answered. From any thread.
  [[nodiscard]] bool has_current_journal() const { return holds_journal_ && has_lease(); }
  // A lease that was asked for at `asked` has been granted.
  void renew_lease(Instant asked);
  // For a sequencer that is about to get a follower, and with it someone who may take its place.
  void limit_lease() { lease_end_ = std::min(lease_end_.load(), Clock::now() + lease_length()); }
  [[nodiscard]] bool is_cut_off() const { return lease_end_.load() < Clock::now() - failover_timeout(); }
  // EIO once it is cut off.
  Async<> await_lease();
  // For work that is void after that tenure; then it gives kWrongNode.
  Async<> await_lease_in(uint64_t tenure);

  // Ends with kUnreachable when either node is excluded.
  template <class Reply = void>
  Async<Reply> call(Rank rank, Rpc::Request request, Duration timeout) {
    const Member* const callee = member(rank);
    if (callee == nullptr || !is_in_) co_return absence(rank);
    const Member* const relay = detour_to(rank);
    auto calling = relay == nullptr ? rpc_.call<Reply>(callee->address(), request, timeout)
                                    : detours_.call<Reply>({*callee, relay->address()}, request, timeout);
    auto reply = co_await std::move(calling);
    if (kIsBulk<Reply> && !reply) note_failed_transfer(rank, reply.error());
    co_return reply;
  }

  // The same, but tries until it has an answer or that has happened.
  template <class Reply = void>
  Async<Reply> call_with_retry(Rank rank, Rpc::Request request) {
    for (const uint64_t joined = joined_in(rank);;) {
      auto reply = co_await call<Reply>(rank, request, kNoDeadline);
      if (reply || !is_unreachable(reply.error()) || !co_await is_worth_waiting_for(rank, joined))
        co_return reply;
    }
  }

  // Runs `work` for many ranks at once.
  Task<> on_each(std::vector<Rank> ranks, std::function<Task<>(Rank)> work);

  // These two follow a role to its next holder, for as long as `failover_timeout`.
  template <class Reply = void>
  Async<Reply> call_home(uint64_t key, Rpc::Request request) {
    return call_role<Reply>(key, request);
  }

  template <class Reply = void>
  Async<Reply> call_sequencer(Rpc::Request request) {
    return call_role<Reply>(std::nullopt, request);
  }

 private:
  static constexpr Duration kLongestPause = 200ms;

  // The home of a key, or else the sequencer.
  using Role = std::optional<uint64_t>;

  struct Attempts {
    std::optional<Instant> give_up;
    Backoff backoff{5ms, kLongestPause};
  };

  template <class Reply>
  Async<Reply> call_role(Role role, Rpc::Request request) {
    for (Attempts attempts;;) {
      const Rank asked = holder(role);
      auto reply = co_await call<Reply>(asked, request, kNoDeadline);
      if (reply || (reply.error().kind != ErrorKind::kWrongNode && !is_unreachable(reply.error())))
        co_return reply;
      if (!co_await is_worth_retrying(role, asked, reply.error(), attempts))
        co_return unanswered(asked, reply.error());
    }
  }

  // The rest of the peer timeout is for clocks that run at different speeds.
  [[nodiscard]] Duration lease_length() const { return peer_timeout_ * 9 / 10; }
  [[nodiscard]] Rank holder(Role role) const;
  // Null if no third node could pass calls on.
  [[nodiscard]] const Member* detour_to(Rank rank) const;
  [[nodiscard]] uint64_t joined_in(Rank rank) const;
  [[nodiscard]] Failure absence(Rank rank) const;
  [[nodiscard]] Failure unanswered(Rank rank, const Error& error) const;
  void note_failed_transfer(Rank rank, const Error& error);
  void settle_lease(const Epoch& before);
  Task<bool> is_worth_waiting_for(Rank rank, uint64_t joined);
  Task<bool> is_worth_retrying(Role role, Rank asked, const Error& error, Attempts& attempts);
  Async<> on_announce(const Announce& announce);
  Async<Bytes> on_forward(const Forward& forward);

  Loop& loop_;
  Rpc& rpc_;
  Alerts& alerts_;
  Member self_;
  Duration peer_timeout_;
  std::atomic<Duration> loss_timeout_ = peer_timeout_;
  Detours detours_;
  Epoch epoch_;
  // Only while this node holds the journal.
  EpochHistory history_;
  // By rank, where in the epoch its member is.
  std::unordered_map<Rank, int> places_;
  bool is_in_ = false;
  uint64_t installed_ = 0;
  std::atomic<uint64_t> tenure_ = 0;
  std::atomic<bool> holds_journal_ = false;
  std::atomic<Instant> lease_end_;
  std::vector<Listener> listeners_;
  AsyncCondVar epoch_changed_;
};

}  // namespace cistern::meta
