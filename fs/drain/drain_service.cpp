#include "fs/drain/drain_service.hpp"

namespace cistern::fs {
namespace {

constexpr Duration kLongestAnswer = 500ms;
// Whoever still waits has asked again by then.
constexpr Duration kWishLasts = 4 * kLongestAnswer;

}  // namespace

DrainService::DrainService(Term& term, const Journal& journal, DrainProgress& progress, DrainDemands& demands,
                           BurstPlanner& planner, const Sweeper& sweeper, const DrainReporter& reporter,
                           const ReplicaMap& replicas, WriterRecovery& writer_recovery, Pacer& pacer)
    : cluster_(term.cluster()),
      term_(term),
      journal_(journal),
      progress_(progress),
      demands_(demands),
      planner_(planner),
      sweeper_(sweeper),
      reporter_(reporter),
      replicas_(replicas),
      writer_recovery_(writer_recovery),
      pacer_(pacer) {
  term.serve(this, &DrainService::on_await);
  term.serve_without_lease(this, &DrainService::on_writing);
  term.serve_without_lease(this, &DrainService::on_check);
}

bool DrainService::is_done(const AwaitDrain& request, Seq upto) const {
  const bool gives_up = request.urgency() == AwaitDrain::GIVE_UP && !request.is_unasked() &&
                        (demands_.is_asked_to_give_up() || progress_.is_giving_up());
  return !planner_.has_work(upto) && !demands_.sweep_wanted && progress_.phase() != DrainPhase::kReverting &&
         (!gives_up || planner_.assess(true).files.empty());
}

void DrainService::note_wishes(const AwaitDrain& request, FileTime since) {
  if (request.urgency() == AwaitDrain::GIVE_UP) {
    const bool is_fresh = Clock::now() >= demands_.give_up_lapses;
    demands_.user_gives_up = !request.is_unasked() || (demands_.user_gives_up && !is_fresh);
    demands_.give_up_asked = std::max(demands_.give_up_asked, since);
    demands_.give_up_lapses = Clock::now() + kWishLasts;
  } else if (request.urgency() == AwaitDrain::MAKE_ROOM) {
    if (demands_.room.since < since) demands_.room = {since, request.force()};
    demands_.room.lapses = Clock::now() + kWishLasts;
  }
}

Async<DrainStatus> DrainService::on_await(const AwaitDrain& request) {
  const FileTime since = request.has_upto() ? request.since() : file_time_now();
  Seq upto = request.has_upto() ? request.upto() : journal_.last_seq();
  if (!request.has_upto() && request.has_origin() && cluster_.epoch().members_size() > 1)
    upto = replicas_.last_depending_on(Rank{request.origin()}, true);

  if (request.urgency() == AwaitDrain::READY) {
    co_await writer_recovery_.await_settled(cluster_.peer_timeout());
  } else if (request.urgency() != AwaitDrain::NONE) {
    planner_.note_new_records();
    if (request.urgency() == AwaitDrain::FOR_SPACE)
      upto = std::min(upto, std::max({planner_.cutter().cut(Clock::now()), planner_.cutter().cut_for_space(),
                                      demands_.forced}));
    pacer_.hurry(request.urgency() == AwaitDrain::FOR_SPACE ? Pacing::SHORT_OF_SPACE : Pacing::WAITED_FOR);
    if (request.urgency() != AwaitDrain::IN_TURN) demands_.forced = std::max(demands_.forced, upto);
    note_wishes(request, since);
    // A new wait also retries at once whatever has failed, so that it reports the present.
    if (!request.has_upto() && (request.urgency() != AwaitDrain::FOR_SPACE || !progress_.stall)) {
      if (request.urgency() != AwaitDrain::FOR_SPACE) demands_.retry_asked = since;
      if (request.urgency() != AwaitDrain::FOR_SPACE && (planner_.has_work(upto) || sweeper_.has_work()))
        demands_.sweep_wanted = true;
      demands_.changed.notify_all();
    }
    const auto has_news = [&] {
      return is_done(request, upto) ||
             (request.urgency() == AwaitDrain::MAKE_ROOM && !demands_.room.refusal.empty()) ||
             (progress_.stall && progress_.stall->is_lasting() &&
              reporter_.report(request, upto, since).conflict());
    };
    co_await progress_.advanced.wait_until(has_news, kLongestAnswer);
  }
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
  DrainStatus state = reporter_.report(request, upto, since);
  state.set_done(is_done(request, upto));
  if (state.done() && request.urgency() == AwaitDrain::GIVE_UP) demands_.give_up_lapses = {};
  if (state.done() && request.urgency() == AwaitDrain::MAKE_ROOM) demands_.room.lapses = {};
  co_return state;
}

Async<> DrainService::on_writing(const Writing& report) {
  planner_.note_new_records();
  for (const uint64_t directory : report.directories())
    planner_.cutter().note_writing(FileId{directory}, Clock::now());
  co_return Result<>{};
}

Async<Drained> DrainService::on_check(const CheckDrained& request) {
  const auto is_draining = [&](uint64_t id) { return journal_.is_draining(FileId{id}); };
  Drained answer;
  answer.set_undrained(std::ranges::any_of(request.ancestors(), is_draining));
  for (const Entry& entry : request.entries()) {
    if (is_draining(entry.id()) || journal_.pending().contains(entry.seq())) answer.set_undrained(true);
    if (!replicas_.is_protected(id_of(entry), 2)) answer.set_unprotected(true);
  }
  for (const Seq seq : replicas_.lost()) {
    if (std::ranges::count(request.entries(), id_of(journal_.pending().at(seq).entry()), id_of) > 0)
      answer.set_lost(true);
  }
  co_return answer;
}

}  // namespace cistern::fs
