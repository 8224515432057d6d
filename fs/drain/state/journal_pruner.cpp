#include "fs/drain/state/journal_pruner.hpp"

#include <ranges>

#include "meta/journal/pruning.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kRowsReadPerDeletion = 16;

}  // namespace

JournalPruner::JournalPruner(Term& term, Sequencer& sequencer, Journal& journal, Replication& replication,
                             DrainProgress& progress, OpenUnlinkedFiles& unlinked_files, Duration delay)
    : term_(term),
      cluster_(term.cluster()),
      sequencer_(sequencer),
      journal_(journal),
      replication_(replication),
      progress_(progress),
      unlinked_files_(unlinked_files),
      delay_(delay) {
  term.spawn([this] { return run(); });
}

Seq JournalPruner::drained_seq() const {
  const auto first = journal_.pending().first_other_than_write();
  return std::min(sequencer_.visible_seq(), first.value_or(UINT64_MAX) - 1);
}

Task<> JournalPruner::run() {
  const auto await = [this](std::function<bool()> condition, Duration timeout = kNoDeadline) {
    return progress_.advanced.wait_until(
        [this, is_met = std::move(condition)] { return !term_.is_active() || is_met(); }, timeout);
  };
  size_t rows = 0;
  uint64_t before = journal_.displacements();
  // What the last sequencer had yet to prune is unknown.
  for (bool is_due = journal_.last_seq() > 0; term_.is_active(); is_due = false) {
    const std::function<bool()> has_enough = [&] {
      return is_due || (journal_.displacements() - before) * kRowsReadPerDeletion > rows;
    };
    co_await await(has_enough);
    before = journal_.displacements();
    const Seq last = journal_.last_seq();
    const std::function<bool()> has_drained = [&] { return drained_seq() >= last; };
    co_await await(has_drained);
    const Seq horizon = drained_seq();
    const std::function<bool()> never = [] { return false; };
    co_await await(never, delay_);
    const auto kept = co_await prune(horizon);
    rows = kept.value_or(rows);
  }
}

Async<size_t> JournalPruner::prune(Seq horizon) {
  if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
  co_await sequencer_.catch_up_homes();
  const auto openers = co_await unlinked_files_.find_all_open();
  const auto open = std::views::keys(openers);
  PruningPass pass(journal_, horizon, {open.begin(), open.end()});
  while (!pass.is_over()) {
    if (!term_.is_active()) co_return fail(ErrorKind::kWrongNode);
    CO_LET(auto names, pass.advance());
    CO_TRY(co_await replication_.flush(false));
    co_await tell_homes(std::move(names), horizon);
    co_await cluster_.loop().sleep({});
  }
  co_return pass.rows_kept();
}

// One that misses it finds out when the store has something under such a name.
Task<> JournalPruner::tell_homes(std::vector<Entry> names, Seq horizon) {
  if (!term_.is_active()) co_return;
  std::map<Rank, ForgetNames> requests;
  std::map<uint64_t, Rank> homes;
  for (Entry& name : names) {
    if (!homes.contains(name.parent())) homes[name.parent()] = home_of(cluster_.epoch(), name.parent());
    ForgetNames& request = requests[homes.at(name.parent())];
    request.set_horizon(horizon);
    *request.add_names() = std::move(name);
  }
  const auto ranks = std::views::keys(requests);
  co_await cluster_.on_each({ranks.begin(), ranks.end()}, [&](Rank rank) -> Task<> {
    std::ignore = co_await cluster_.call_with_retry(rank, requests.at(rank));
  });
}

}  // namespace cistern::fs
