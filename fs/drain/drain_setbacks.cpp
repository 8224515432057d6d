// What the drain does while it can't go on.

#include <fmt/ranges.h>
#include <spdlog/spdlog.h>

#include "fs/drain/drain.hpp"

namespace cistern {
namespace {

constexpr Duration kFirstRetryPause = 100ms;
constexpr Duration kLongestRetryPause = 3s;
// After this the job is told.
constexpr Duration kLongSetback = 10s;
constexpr size_t kMostNamesInMessage = 20;
constexpr size_t kMostNamesInStatus = 1000;

// Logs them all.
std::string account_for(const std::set<std::string>& names, std::string_view fate) {
  for (const std::string& name : names) spdlog::warn("{}: {}", fate, name);
  return fmt::format("{} {}{}{}", names.size(), fate, names.empty() ? "" : ": ", list_names(names));
}

}  // namespace

std::string list_names(const std::set<std::string>& names) {
  const std::vector shown(names.begin(), std::ranges::next(names.begin(), kMostNamesInMessage, names.end()));
  const size_t more = names.size() - shown.size();
  return fmt::format("{}{}", fmt::join(shown, ", "), more > 0 ? fmt::format(" and {} more", more) : "");
}

Losses Drain::assess(bool counts_open) const {
  const std::vector<Seq> lost = parts_.custody.lost();
  if (lost.empty()) return {};
  return assess_losses(ledger_.pending(), lost, cluster_.epoch(), parts_.staging.staged_versions(),
                       ledger_.synced_seq(), counts_open);
}

Error Drain::describe(const Losses& losses) const {
  std::set<std::string> names;
  std::set<uint32_t> ranks;
  for (const auto& [file, seq] : losses.files) {
    names.insert(ledger_.describe(file));
    ranks.insert(ledger_.pending().at(seq).origin());
  }
  return {ENODATA,
          fmt::format("no intact copy is left of {}; bring back the cache of rank {} if it still exists",
                      list_names(names), fmt::join(ranks, ", "))};
}

Task<> Drain::hold(Error error, FileTime attempted) {
  if (!cluster_.is_sequencer()) co_return;
  if (!is_transient(error) && ledger_.database().health()) {
    if (!term_.burst && !parts_.log.is_giving_up()) co_await drain_logs();
    const Losses losses = assess();
    const auto copied = co_await parts_.rescue.copy(losses);
    term_.is_unsynced_tail = losses.is_unsynced_tail && error.code == ENODATA;
    term_.lost.clear();
    for (const FileId file : parts_.rescue.lost()) {
      if (term_.lost.size() < kMostNamesInStatus) term_.lost.push_back(ledger_.describe(file));
    }
    error.message = error.text();
    if (!copied) error.message += fmt::format(" (no rescue copies could be made: {})", copied.error().text());
    if (copied && !parts_.rescue.folder().empty())
      error.message += fmt::format(" (the undrained files are also in {})", parts_.rescue.folder());
  }
  if (is_out_of_space(error) && ledger_.database().health() && !parts_.log.is_giving_up()) {
    co_await make_room();
    error.message = error.text() + "; free some space on the backing store";
    if (parts_.reclaimer.has_any()) {
      error.message +=
          ", or let what the job has since deleted or overwritten go first, with `cistern drain --make-room` "
          "(in a dead job, `recover --make-room`)";
    }
  }
  if (!term_.setback || term_.setback->error.text() != error.text())
    spdlog::error("the drain is held up: {}", error.text());
  const Duration pause =
      term_.setback ? std::min(2 * term_.setback->pause, kLongestRetryPause) : kFirstRetryPause;
  term_.setback = {std::move(error), attempted, pause};
  advanced_.notify_all();
  if (parts_.log.is_giving_up() || (!must_give_up() && term_.retry_asked <= attempted))
    co_await wanted_.wait(pause);
}

// One group at each attempt, so that no more goes than must.
Task<> Drain::make_room() {
  if (Clock::now() >= term_.room.lapses || Clock::now() < term_.room.resumes || !term_.room.refusal.empty())
    co_return;
  const FileTime asked = term_.room.since;
  auto removed = co_await parts_.reclaimer.remove_next(term_.unfitting_bytes, term_.room.force);
  if (removed) term_.room.removed.merge(removed->paths);
  // Some stores take a while to free the space.
  if (removed && removed->bytes >= term_.unfitting_bytes) term_.room.resumes = Clock::now() + kLongSetback;
  const bool may_be_enough = !term_.room.removed.empty() && !parts_.reclaimer.has_any();
  if (!removed && !is_transient(removed.error()) && !may_be_enough && term_.room.since == asked)
    term_.room.refusal = "can't make room: " + removed.error().text();
}

Task<> Drain::watch_setbacks() {
  for (Instant unhindered = Clock::now(); cluster_.is_sequencer();
       co_await cluster_.epoch_changed().wait(500ms)) {
    const std::string cause = obstacle();
    if (cause.empty()) {
      unhindered = Clock::now() - parts_.tree.longest_call();
      parts_.alerts.withdraw(Alerts::Kind::kDrain);
    } else if (Clock::now() - unhindered > kLongSetback) {
      const bool lasts = term_.setback && term_.setback->is_lasting();
      const std::string_view remedy = lasts ? "or else `cistern drain --give-up` lets the rest through"
                                            : "nothing is lost, and it goes on once that is mended";
      parts_.alerts.raise(Alerts::Kind::kDrain, fmt::format("nothing drains: {}; {}", cause, remedy));
    }
  }
  parts_.alerts.withdraw(Alerts::Kind::kDrain);
  --tasks_;
}

// They are what tells the user that something is wrong.
Task<> Drain::drain_logs() {
  const std::vector<Seq> gone = parts_.custody.lost();
  const std::set lost(gone.begin(), gone.end());
  Records logs;
  std::set<FileId> others;
  for (const auto& [seq, record] : ledger_.pending()) {
    const FileId id = id_of(record.entry());
    const bool adds_lines = record.kind() == Record::WRITE && record.background() &&
                            !record.patch().has_kept() && !record.entry().linked() &&
                            !record.entry().removed() && parts_.publisher.has_landed(id) &&
                            !lost.contains(seq);
    const bool is_at_end =
        adds_lines &&
        (record.append() || Layout(record.patch()).pieces(0, parts_.tree.present(id)->base().size()).empty());
    if (!is_at_end || seq > parts_.sequencer.visible_seq()) others.insert(id);
    if (!others.contains(id)) logs.emplace(seq, record);
  }
  Plan lines = plan(logs, UINT64_MAX, {});
  if (lines.steps.empty()) co_return;
  const auto unhindered = co_await parts_.publisher.check(lines.steps, false);
  if (!unhindered || !parts_.log.begin(lines)) co_return;
  term_.burst = std::move(lines);
  co_await publish(false);
}

bool Drain::is_asked_to_give_up() const {
  return term_.give_up_asked > term_.given_up && Clock::now() < term_.give_up_lapses;
}

bool Drain::must_give_up() const {
  const auto& setback = term_.setback;
  return parts_.log.is_giving_up() || (setback && setback->is_lasting() && is_asked_to_give_up() &&
                                       setback->attempted >= term_.give_up_asked);
}

Async<> Drain::give_up() {
  term_.given_up = file_time_now();
  // If that can't be done, the drain stays as it is.
  const bool is_asked = term_.user_gives_up;
  const Losses so_far = assess(is_asked);
  CO_TRY(co_await parts_.rescue.make_folder());
  CO_TRY(co_await parts_.rescue.copy(so_far));
  const auto paused = co_await parts_.sequencer.pause();
  // From here on the records no longer fit the store, so a successor must do nothing but finish this.
  CO_TRY(co_await parts_.log.begin_giving_up());
  const Plan nothing;
  const Plan& burst = term_.burst ? *term_.burst : nothing;
  CO_TRY(co_await parts_.publisher.undo_half_built(burst.steps));

  const Losses losses = assess(is_asked);
  CO_TRY(co_await parts_.rescue.copy(losses));
  CO_LET(const Rescue::Settlement settlement,
         co_await parts_.rescue.settle(is_asked || !losses.is_unsynced_tail));

  std::vector<Seq> records;
  for (const auto& [seq, record] : ledger_.pending()) {
    if (!settlement.kept.contains(seq)) records.push_back(seq);
  }
  term_.sweep_wanted = settling_ = true;
  const auto retired = co_await retire(std::move(records), false);
  term_.burst.reset();
  co_await parts_.staging.discard_unneeded(nothing, UINT64_MAX);
  // What is in a directory goes before that does, or an open file would have a name that nothing leads to.
  std::multimap<size_t, Place, std::greater<>> deepest_first;
  for (const Place& place : settlement.outdated)
    deepest_first.emplace(ledger_.path(place.first).size(), place);
  for (const auto& [depth, place] : deepest_first) {
    auto reverted = retired;
    if (reverted) reverted = co_await parts_.observer.revert(place);
    for (Duration pause = kFirstRetryPause;
         !reverted && retired && cluster_.is_sequencer() && pause < 10 * kLongestRetryPause; pause *= 2) {
      co_await cluster_.loop().sleep(pause);
      reverted = co_await parts_.observer.revert(place);
    }
    if (!reverted)
      spdlog::warn("the mount may show {} as it is not on the backing store: {}", printable(place.second),
                   reverted.error().text());
  }
  settling_ = false;
  CO_TRY(retired);

  const std::string aside =
      settlement.set_aside.empty() ? "set aside" : "set aside in " + parts_.rescue.folder();
  term_.settlement = fmt::format(
      "{}; {} published; {}; {}; nothing on the backing store was replaced, moved or deleted",
      account_for(settlement.lost, "lost"), settlement.published, account_for(settlement.set_aside, aside),
      account_for(settlement.dropped, "with changes dropped"));
  spdlog::warn("gave up on undrained files: {}", term_.settlement);
  parts_.rescue.forget();
  term_.setback.reset();
  term_.lost.clear();
  co_return Result<>{};
}

}  // namespace cistern
