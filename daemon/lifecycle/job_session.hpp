#pragma once

#include "daemon/ipc/channel.hpp"
#include "daemon/node/node.hpp"

namespace cistern::daemon {

// A node's part in its job, with a mount or without: joining, waiting for the drain, and leaving.
class JobSession {
 public:
  // With kInTurn, the whole job's bursts end by themselves.
  enum class Scope { kOwn, kWholeJob, kInTurn, kGivingUp, kDroppingUnsynced, kMakingRoom, kForcingRoom };
  static Scope scope_of(RoomOptions room) {
    return !room.make_room ? Scope::kWholeJob : room.force ? Scope::kForcingRoom : Scope::kMakingRoom;
  }
  // Hears how a drain is getting on, and ends the wait by returning false.
  using Progress = std::function<bool(const DrainStatus&)>;

  // `command` is the one whose --give-up its messages suggest.
  JobSession(Node& node, const NodeEnvironment& environment, std::string_view command = "drain")
      : node_(node), environment_(environment), command_(command) {}

  // Returns once this node is a member, and what an earlier daemon left half written has been undone.
  Async<> join(Duration timeout, const bool& cancelled);

  Task<Outcome> drain(Scope scope, Progress progress);

  // From now on there is no mount for `cistern drain` to ask.
  void suggest_recovery() { command_ = "recover"; }

  // For a node that has drained its own. The last one drains what is left, and ends the job, after
  // `last_words`.
  Task<Outcome> leave(std::function<Task<>()> last_words = {});

  // Whether the job has no further use for the cache.
  [[nodiscard]] bool has_left() const { return has_left_; }

 private:
  // Why the sequencer did not answer, and what to do.
  [[nodiscard]] std::string explain(const Error& error) const;
  Node& node_;
  const NodeEnvironment& environment_;
  std::string_view command_;
  bool has_left_ = false;
};

}  // namespace cistern::daemon
