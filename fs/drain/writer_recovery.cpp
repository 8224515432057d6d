#include "fs/drain/writer_recovery.hpp"

#include <spdlog/spdlog.h>

#include "fs/drain/plan/loss_report.hpp"

namespace cistern::fs {

WriterRecovery::WriterRecovery(Term& term, Sequencer& sequencer, Journal& journal, ReplicaTracker& tracker,
                               const BackingTree& tree, StaleUploads& stale, Sweeper& sweeper)
    : cluster_(term.cluster()),
      term_(term),
      sequencer_(sequencer),
      journal_(journal),
      tracker_(tracker),
      tree_(tree),
      stale_(stale),
      sweeper_(sweeper),
      settled_(term.loop()) {
  term.spawn([this] { return watch_members(); });
}

Task<> WriterRecovery::watch_members() {
  while (term_.is_active()) {
    const uint64_t epoch = cluster_.epoch().number();
    if (settled_epoch_ == epoch || !cluster_.is_installed()) {
      co_await cluster_.epoch_changed().wait();
      continue;
    }
    std::ignore = confirm_closed();
    // Its spills were in no record yet.
    const auto has_restarted = [](const Member& member) { return member.start() > 1 || member.since() > 0; };
    if (!cluster_.epoch().lost().empty() || std::ranges::any_of(cluster_.epoch().members(), has_restarted))
      stale_.suspect(kRoot);
    const auto is_new = [&](const Member& member) { return member.joined() > settled_epoch_; };
    Result<std::vector<BlobId>> spills;
    if (std::ranges::any_of(cluster_.epoch().members(), is_new)) spills = co_await undo_unfinished();
    if (spills) sweeper_.add_spills(*spills);
    if (spills) settled_epoch_ = epoch;
    if (!spills) co_await cluster_.epoch_changed().wait(100ms);
    settled_.notify_all();
    sequencer_.progressed().notify_all();
  }
  settled_.notify_all();
}

Task<> WriterRecovery::await_settled(Duration timeout) {
  co_await settled_.wait_until(
      [this] { return !term_.is_active() || settled_epoch_ == cluster_.epoch().number(); }, timeout);
}

Result<> WriterRecovery::confirm_closed() {
  const Epoch& epoch = cluster_.epoch();
  const Records unconfirmed = journal_.pending().unconfirmed();
  for (const Record& record : unconfirmed.all()) {
    const bool is_complete = record.flushed() || (record.append() && !record.patch().extents().empty());
    if (!is_complete) continue;
    if (!cluster_.is_member(Rank{record.origin()}) ||
        is_from_earlier_daemon(epoch, record.origin(), record.seq()))
      TRY(journal_.confirm(record.seq()));
  }
  return {};
}

bool WriterRecovery::has_version(FileId file) const {
  const Records records = journal_.pending().of_file(file);
  return tree_.present(file) || std::ranges::any_of(records.all(), [](const Record& record) {
           return record.kind() == Record::WRITE || record.replaced() != 0;
         });
}

Async<> WriterRecovery::remove(Entry file) {
  if (file.removed() || file.linked() || !made_by_job(id_of(file)) || has_version(id_of(file)))
    co_return Result<>{};
  spdlog::warn("{} was never closed by the daemon that made it, and is removed",
               journal_.describe(id_of(file)));
  Change change;
  change.mutable_remove()->set_parent(file.parent());
  change.mutable_remove()->set_name(file.name());
  co_return co_await sequencer_.submit_internal(std::move(change));
}

Async<std::vector<BlobId>> WriterRecovery::undo_unfinished() {
  std::vector<BlobId> spills;
  if (std::ranges::none_of(cluster_.epoch().members(), &Member::since)) co_return spills;
  const auto paused = co_await sequencer_.pause();
  CO_TRY(confirm_closed());
  std::map<FileId, Records> unfinished;
  for (const Record& record : journal_.pending().all()) {
    if (record.kind() != Record::WRITE) continue;
    if (is_unconfirmed(record) && is_from_earlier_daemon(cluster_.epoch(), record.origin(), record.seq())) {
      unfinished[id_of(record.entry())].put(record);
    } else {
      unfinished.erase(id_of(record.entry()));
    }
  }
  for (const auto& [id, records] : unfinished) {
    Change change;
    change.mutable_rebase()->set_id(raw(id));
    for (const Record& record : records.all()) change.mutable_rebase()->add_abandoned(record.seq());
    CO_TRY(co_await sequencer_.submit_internal(std::move(change)));
    if (journal_.pending().contains(records.last_seq())) continue;
    spdlog::warn("what a dead daemon was writing to {} is undone", journal_.describe(id));
    const std::vector<BlobId> freed = co_await tracker_.release(records, false);
    spills.insert(spills.end(), freed.begin(), freed.end());
    CO_TRY(co_await remove(journal_.object(id).value_or(Entry())));
  }

  // A mount of one node keeps no list of a file's writers.
  std::vector<Entry> abandoned;
  journal_.for_each_name([&](const Entry& entry) {
    const auto is_dead = [&](uint32_t rank) {
      return is_from_earlier_daemon(cluster_.epoch(), rank, entry.content_seq());
    };
    const bool alone = cluster_.epoch().config().nodes() == 1;
    if (is_file(entry) && entry.content().size() == 0 &&
        (alone ? is_dead(0) : !entry.writers().empty() && std::ranges::all_of(entry.writers(), is_dead)))
      abandoned.push_back(entry);
  });
  for (const Entry& file : abandoned) CO_TRY(co_await remove(file));
  co_return spills;
}

}  // namespace cistern::fs
