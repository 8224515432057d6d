// What others ask of the drain.

#include "fs/drain/drain.hpp"

namespace cistern {
namespace {

constexpr Duration kLongestAnswer = 500ms;
// Whoever still waits has asked again by then.
constexpr Duration kWishLasts = 4 * kLongestAnswer;

}  // namespace

Result<> Drain::may_leave(Rank rank) {
  if (!parts_.custody.is_complete() || !parts_.custody.check_originals(rank)) return fail(EBUSY);
  const auto closing = parts_.custody.last_closing_for(rank);
  if (!closing) return fail(EBUSY);
  const Seq needed = std::max(*closing, parts_.custody.last_depending_on(rank, false));
  if (!has_work(needed) && (rank == cluster_.self() || parts_.staging.release(rank))) return {};
  if (has_work(needed)) term_.forced = std::max(term_.forced, needed);
  parts_.pacer.hurry(Pacing::WAITED_FOR);
  return fail(EBUSY);
}

Async<> Drain::suspend() {
  suspended_ = true;
  wanted_.notify_all();
  for (const Instant patience = Clock::now() + 1s; busy_;) {
    if (term_.setback && Clock::now() > patience) co_return fail(EBUSY, "{}", term_.setback->error.text());
    co_await advanced_.wait(100ms);
  }
  if (!cluster_.is_sequencer()) co_return fail(kWrongNode);
  ++tasks_;
  const Plan nothing;
  // A successor goes on with the uploads that are complete.
  if (!cluster_.epoch().has_follower()) co_await parts_.staging.discard_unneeded(nothing, UINT64_MAX);
  if (cluster_.epoch().members_size() == 1) co_await parts_.staging.search_for_litter();
  co_await sweep();
  --tasks_;
  co_return Result<>{};
}

void Drain::resume() {
  suspended_ = false;
  term_.looked_ahead_at = {};
  wanted_.notify_all();
}

bool Drain::is_done(const AwaitDrain& request, Seq upto) const {
  const bool gives_up = request.urgency() == AwaitDrain::GIVE_UP && !request.is_unasked() &&
                        (is_asked_to_give_up() || term_.is_giving_up);
  return !has_work(upto) && !term_.sweep_wanted && !settling_ && (!gives_up || assess(true).files.empty());
}

void Drain::note_wishes(const AwaitDrain& request, FileTime since) {
  if (request.urgency() == AwaitDrain::GIVE_UP) {
    const bool is_fresh = Clock::now() >= term_.give_up_lapses;
    term_.user_gives_up = !request.is_unasked() || (term_.user_gives_up && !is_fresh);
    term_.give_up_asked = std::max(term_.give_up_asked, since);
    term_.give_up_lapses = Clock::now() + kWishLasts;
  } else if (request.urgency() == AwaitDrain::MAKE_ROOM) {
    if (term_.room.since < since) term_.room = {since, request.force()};
    term_.room.lapses = Clock::now() + kWishLasts;
  }
}

Async<DrainState> Drain::on_await(const AwaitDrain& request) {
  if (!parts_.sequencer.in_office()) co_return fail(kWrongNode);
  const FileTime since = request.has_upto() ? request.since() : file_time_now();
  Seq upto = request.has_upto() ? request.upto() : ledger_.last_seq();
  if (!request.has_upto() && request.has_origin() && cluster_.epoch().members_size() > 1)
    upto = parts_.custody.last_depending_on(Rank{request.origin()}, true);

  if (request.urgency() == AwaitDrain::READY) {
    co_await advanced_.wait_until([&] { return term_.orphans_settled == cluster_.epoch().number(); },
                                  cluster_.peer_timeout());
  } else if (request.urgency() != AwaitDrain::NONE) {
    note_new_records();
    if (request.urgency() == AwaitDrain::FOR_SPACE)
      upto = std::min(upto,
                      std::max({term_.bursts.cut(Clock::now()), term_.bursts.cut_for_space(), term_.forced}));
    parts_.pacer.hurry(request.urgency() == AwaitDrain::FOR_SPACE ? Pacing::SHORT_OF_SPACE
                                                                  : Pacing::WAITED_FOR);
    if (request.urgency() != AwaitDrain::IN_TURN) term_.forced = std::max(term_.forced, upto);
    note_wishes(request, since);
    // A new wait also retries at once whatever has failed, so that it reports the present.
    if (!request.has_upto() && (request.urgency() != AwaitDrain::FOR_SPACE || !term_.setback)) {
      if (request.urgency() != AwaitDrain::FOR_SPACE) term_.retry_asked = since;
      if (request.urgency() != AwaitDrain::FOR_SPACE && (has_work(upto) || needs_sweep()))
        term_.sweep_wanted = true;
      wanted_.notify_all();
    }
    const auto has_news = [&] {
      return is_done(request, upto) ||
             (request.urgency() == AwaitDrain::MAKE_ROOM && !term_.room.refusal.empty()) ||
             (term_.setback && term_.setback->is_lasting() && report(request, upto, since).conflict());
    };
    co_await advanced_.wait_until(has_news, kLongestAnswer);
  }
  if (!cluster_.is_sequencer()) co_return fail(kWrongNode);
  const DrainState state = report(request, upto, since);
  if (state.done() && request.urgency() == AwaitDrain::GIVE_UP) term_.give_up_lapses = {};
  if (state.done() && request.urgency() == AwaitDrain::MAKE_ROOM) term_.room.lapses = {};
  co_return state;
}

Async<> Drain::on_writing(const Writing& report) {
  if (!cluster_.is_sequencer()) co_return fail(kWrongNode);
  note_new_records();
  for (const uint64_t directory : report.directories())
    term_.bursts.note_writing(FileId{directory}, Clock::now());
  co_return Result<>{};
}

}  // namespace cistern
