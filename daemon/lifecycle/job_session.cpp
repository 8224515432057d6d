#include "daemon/lifecycle/job_session.hpp"

#include "daemon/text/sizes.hpp"
#include "fs/drain/await_drain.hpp"

namespace cistern::daemon {

Async<> JobSession::join(Duration timeout, const bool& cancelled) {
  Loop& loop = node_.loop;
  loop.spawn([this] { return node_.peers.heartbeats.run(); });

  CO_TRY(co_await node_.peers.bootstrap.attend(environment_.recovery_info, timeout, cancelled));
  loop.spawn([this] { return node_.prefetch.maintenance.run(); });
  loop.spawn([this] { return node_.prefetch.maintenance.follow_free_space(); });
  loop.spawn([this] { return node_.prefetch.folder_fill.run(); });
  loop.spawn([this] { return node_.vfs.originals.run(); });
  auto cache_owner = environment_.cache.cache_owner();
  if (cache_owner && *cache_owner) {
    (*cache_owner)->set_job_id(node_.cluster.epoch().job());
    std::ignore =
        co_await node_.pools.disk->run([&] { return environment_.cache.set_cache_owner(**cache_owner); });
  }
  loop.spawn([this] {
    return node_.peers.membership.run({[this] { return node_.metadata.health(); },
                                       [this] { return node_.sequencer.is_at_rest(); },
                                       [this] { return node_.metadata.journal.stored_last_seq(); }});
  });
  AwaitDrain request;
  request.set_urgency(AwaitDrain::READY);
  if (node_.cluster.members_have_changed())
    std::ignore = co_await node_.cluster.call_sequencer<DrainStatus>(request);
  co_return Result<>{};
}

Task<Outcome> JobSession::drain(Scope scope, Progress progress) {
  co_await node_.vfs.committer.settle();
  AwaitDrain request;
  const bool gives_up = scope == Scope::kGivingUp || scope == Scope::kDroppingUnsynced;
  request.set_is_unasked(scope == Scope::kDroppingUnsynced);
  const bool makes_room = scope == Scope::kMakingRoom || scope == Scope::kForcingRoom;
  request.set_force(scope == Scope::kForcingRoom);
  request.set_urgency(gives_up                  ? AwaitDrain::GIVE_UP
                      : makes_room              ? AwaitDrain::MAKE_ROOM
                      : scope == Scope::kInTurn ? AwaitDrain::IN_TURN
                                                : AwaitDrain::NOW);
  if (scope == Scope::kOwn) request.set_origin(raw(node_.cluster.self()));
  Result<DrainStatus> state;
  if (const Result<>& can_rejoin = node_.peers.membership.can_rejoin(); !can_rejoin)
    state = Failure(can_rejoin.error());
  if (state) state = co_await await_drain(node_.cluster, request, std::move(progress));
  if (!state) {
    const bool is_needed = scope != Scope::kOwn || node_.cluster.is_sequencer() ||
                           node_.cluster.is_follower() ||
                           node_.writes.buffer.undrained_bytes() + node_.writes.buffer.partner_bytes() > 0;
    co_return Outcome{is_needed ? kDataRemains : kFailed, "can't drain: " + explain(state.error())};
  }
  // The others' data depends on the sequencer.
  const bool stuck_here = state->lasting() && node_.cluster.is_sequencer() && scope == Scope::kOwn;
  const std::string made_room =
      state->removed_early().empty()
          ? ""
          : "to make room, removed from the backing store: " + state->removed_early();
  if (state->done() && !stuck_here)
    co_return Outcome{
        kDone, state->given_up().empty() ? made_room : "gave up on undrained files: " + state->given_up()};
  std::string cause = state->error().empty() ? "the time is up; run `cistern drain` again" : state->error();
  if (state->lasting() && !gives_up)
    cause += fmt::format("; or else `cistern {} --give-up` lets the rest through", command_);
  if (!made_room.empty()) cause += "; " + made_room;
  co_return Outcome{kDataRemains,
                    fmt::format("{} in {} changes remain undrained: {}", format_size(state->pending_bytes()),
                                state->pending_records(), cause)};
}

std::string JobSession::explain(const Error& error) const {
  if (!node_.peers.membership.can_rejoin()) return error.text();
  if (const auto obstacle = node_.peers.membership.obstacle())
    return fmt::format("a node is lost, and the members can't change: {}; mend that, and the job goes on",
                       obstacle->text());
  return fmt::format(
      "{}; the job gets over a lost node once {} can be written; if it is dead, run `cistern recover` on all "
      "its nodes",
      error.text(), printable(environment_.job_directory.native()));
}

Task<Outcome> JobSession::leave(std::function<Task<>()> last_words) {
  co_await node_.prefetch.maintenance.persist_written();
  co_await node_.metadata.listings.settle();
  const auto left = co_await node_.peers.membership.leave();
  if (!left)
    co_return Outcome{kFailed, "drained, but can't hand over to the other nodes: " + left.error().text()};
  if (node_.cluster.is_member(node_.cluster.self())) {
    const Progress keep_waiting = [](const DrainStatus&) { return true; };
    const Outcome rest = co_await drain(Scope::kWholeJob, keep_waiting);
    if (rest.status != kDone) co_return rest;
    co_await node_.metadata.listings.settle();
    if (last_words) co_await last_words();
    const auto at_rest = co_await node_.sequencer.suspend_drain();
    if (!at_rest) co_return Outcome{kFailed, "drained, but can't end the job: " + at_rest.error().text()};
    co_await node_.peers.membership.end_job();
  }
  // One that was excluded just now may hold the only copy of another's data.
  has_left_ = !mentions(node_.cluster.epoch(), environment_.self.cache()) ||
              node_.cluster.is_member(node_.cluster.self());
  co_return Outcome{};
}

}  // namespace cistern::daemon
