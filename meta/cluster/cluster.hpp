#pragma once

#include <optional>

#include "meta/cluster/placement.hpp"
#include "transport/rpc.hpp"
#include "transport/runtime/waiting.hpp"

namespace cistern {

// The answer of a node that does not hold the role asked for. Nothing was done, so the caller tries again.
constexpr int kWrongNode = EREMCHG;

// This node's view of the job, and calls to other nodes by rank or by role.
class Cluster {
 public:
  Cluster(Loop& loop, Rpc& rpc, Rank self, Duration peer_timeout);

  [[nodiscard]] Loop& loop() const { return loop_; }
  [[nodiscard]] Rpc& rpc() const { return rpc_; }
  [[nodiscard]] Rank self() const { return self_; }
  [[nodiscard]] Duration peer_timeout() const { return peer_timeout_; }
  [[nodiscard]] const Epoch& epoch() const { return epoch_; }
  [[nodiscard]] bool is_member(Rank rank) const { return find_member(epoch_, rank) != nullptr; }
  [[nodiscard]] bool is_sequencer() const { return is_member(self_) && epoch_.sequencer() == raw(self_); }
  [[nodiscard]] bool is_home(uint64_t key) const { return is_member(self_) && home_of(epoch_, key) == self_; }

  [[nodiscard]] std::vector<Rank> ranks() const;
  [[nodiscard]] bool members_have_changed() const { return epoch_.number() > 1; }

  // Ignores an epoch that is not newer.
  void adopt(const Epoch& epoch);
  Signal& epoch_changed() { return epoch_changed_; }

  template <class Reply = void>
  Async<Reply> call(Rank rank, const Rpc::Message& request, Duration timeout) {
    const Member* const member = find_member(epoch_, rank);
    if (member == nullptr) co_return fail(EHOSTUNREACH, "rank {} has left the job", raw(rank));
    co_return co_await rpc_.call<Reply>(member->address(), request, timeout);
  }

  // Runs `work` for many ranks at once.
  Task<> on_each(std::vector<Rank> ranks, std::function<Task<>(Rank)> work);

  // These two follow a role to its next holder.
  template <class Reply = void>
  Async<Reply> call_home(uint64_t key, const Rpc::Message& request, Duration timeout) {
    return call_role<Reply>(key, request, timeout);
  }

  template <class Reply = void>
  Async<Reply> call_sequencer(const Rpc::Message& request, Duration timeout) {
    return call_role<Reply>(std::nullopt, request, timeout);
  }

 private:
  // The home of a key, or else the sequencer.
  using Role = std::optional<uint64_t>;

  template <class Reply>
  Async<Reply> call_role(Role role, const Rpc::Message& request, Duration timeout) {
    std::optional<Instant> give_up;
    for (;;) {
      const Rank asked = holder(role);
      auto reply = co_await call<Reply>(asked, request, timeout);
      if (reply) co_return reply;
      if (!give_up) give_up = Clock::now() + peer_timeout_;
      if (!co_await worth_retrying(role, asked, reply.error().code, *give_up)) co_return reply;
    }
  }

  [[nodiscard]] Rank holder(Role role) const;
  Task<bool> worth_retrying(Role role, Rank asked, int error, Instant give_up);
  Async<> on_announce(const Announce& announce);

  Loop& loop_;
  Rpc& rpc_;
  Rank self_;
  Duration peer_timeout_;
  Epoch epoch_;
  Signal epoch_changed_;
};

}  // namespace cistern
