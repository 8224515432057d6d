#include "fs/drain/publisher.hpp"

namespace cistern {
namespace {

// Their rows go to the follower in one message.
constexpr size_t kMostUncommitted = 256;

}  // namespace

Publisher::Publisher(Cluster& cluster, Ledger& ledger, BurstLog& log, StoreTree& tree, Staging& staging,
                     Graveyard& graveyard, Conflicts& conflicts, OnConflict on_conflict, LinkTargets links)
    : cluster_(cluster),
      ledger_(ledger),
      log_(log),
      tree_(tree),
      staging_(staging),
      graveyard_(graveyard),
      conflicts_(conflicts),
      on_conflict_(on_conflict),
      links_(std::move(links)) {}

bool Publisher::has_landed(FileId file) const {
  const auto landed = tree_.present(file);
  return landed && !is_stand_in(*landed);
}

bool Publisher::must_write_in_place(const Entry& file) const {
  const uid_t user = ::geteuid();
  const auto directory = has_landed(id_of(file)) ? ledger_.object(parent_of(file)) : std::nullopt;
  if (!directory) return false;
  if (directory->has_granted() && (directory->granted() & W_OK) == 0) return true;
  if (directory->uid() == user || user == 0)
    return (directory->mode() & tree_.present(parent_of(file)).value_or(*directory).mode() & S_IWUSR) == 0;
  return (directory->mode() & (S_IWGRP | S_IWOTH)) == 0 ||
         ((directory->mode() & S_ISVTX) != 0 && file.uid() != user);
}

bool Publisher::is_inherited(const Entry& entry) const {
  const Member* const self = cluster_.member(cluster_.self());
  return self != nullptr && entry.seq() <= self->since();
}

void Publisher::mark_absent(std::optional<Entry> landed) {
  if (!landed) return;
  landed->set_removed(true);
  Ledger::put_landed(outcome_, *landed);
}

void Publisher::begin() {
  uncommitted_.clear();
  is_commit_due_ = false;
}

// Naming new files is most of a checkpoint. Nothing else depends on where they have landed, and those steps
// can be repeated in any number, so they share a sync.
bool Publisher::may_stay_uncommitted(const Step& step) const {
  const FileId id = id_of(step.entry);
  const auto landed = ledger_.landed(id);
  const bool names_new_file = step.kind == Step::Kind::kPut && !step.replaced && !step.appends &&
                              !step.entry.linked() && landed && landed->removed();
  return (only_notes(step) || names_new_file) && !uncommitted_.contains(id) &&
         uncommitted_.size() < kMostUncommitted;
}

Async<> Publisher::commit() {
  if (uncommitted_.empty() && !is_commit_due_) co_return Result<>{};
  is_commit_due_ = true;
  const auto synced = co_await tree_.sync();
  if (!cluster_.is_sequencer()) co_return fail(kWrongNode);
  // Even if that has failed, since readers must find what has moved. The drain goes no further, though.
  CO_TRY(log_.commit());
  CO_TRY(synced);
  begin();
  co_return Result<>{};
}

Async<> Publisher::perform_next(std::span<const Step> steps) {
  if (is_commit_due_) co_return co_await commit();
  const std::span so_far = steps.first(log_.steps_done() + 1);
  const bool may_wait = may_stay_uncommitted(so_far.back());
  if (!may_wait) CO_TRY(co_await commit());
  auto done = co_await perform(so_far.back());
  if (done && !only_notes(so_far.back())) uncommitted_.insert(id_of(so_far.back().entry));
  is_commit_due_ = done && (!may_wait || so_far.size() == steps.size());
  if (!done || is_commit_due_) CO_TRY(co_await commit());
  if (!failed_with(done, EEXIST)) co_return done;
  const auto start = co_await start_of_futile_build(so_far);
  if (!start) co_return done;
  CO_TRY(co_await log_.go_back_to(*start));
  CO_TRY(co_await undo_half_built(so_far.subspan(*start)));
  const Plan again{{steps.begin() + static_cast<ptrdiff_t>(*start), steps.end()}};
  staging_.start(again);
  co_return Result<>{};
}

Async<> Publisher::perform(const Step& step) {
  std::vector<FileId> names{id_of(step.entry)};
  if (step.entry.linked() && (step.kind == Step::Kind::kPatch || step.kind == Step::Kind::kSetAttributes)) {
    // Where the store refused a link, the names are separate files.
    std::set identities{tree_.present(names[0]).value_or(Entry()).base().identity()};
    ledger_.for_each_link(file_of(step.entry), [&](const Entry& link) {
      const auto landed = tree_.present(id_of(link));
      if (landed && identities.insert(landed->base().identity()).second) names.push_back(id_of(link));
    });
  }
  outcome_.Clear();
  for (const FileId name : names) {
    const std::vector touched{name, parent_of(step.entry), step.source};
    CO_TRY(co_await tree_.with_access(touched, [&] { return perform_on(step, name); }));
  }
  // The file's put reads that.
  if (only_notes(step)) CO_TRY(ledger_.write(std::exchange(outcome_, {})));
  log_.finish_step(outcome_);
  co_return Result<>{};
}

Async<> Publisher::perform_on(const Step& step, FileId id) {
  Entry landed = ledger_.landed(id).value_or(step.entry);
  auto done = ledger_.database().health();
  // A put does that once it has its upload.

  if (done && !only_notes(step) && step.kind != Step::Kind::kPut)
    done = co_await log_.secure_for(step, place_of(landed));
  if (done) done = co_await dispatch(step, landed);
  if (failed_with(done, ENOENT)) {
    // A directory on the way has been deleted, or the upload has.
    landed = ledger_.landed(id).value_or(step.entry);
    done = co_await tree_.restore(parent_of(step.kind == Step::Kind::kMove ? step.entry : landed));
    if (done) done = co_await dispatch(step, landed);
  }
  if (done) Ledger::put_landed(outcome_, landed);
  if (done) co_return done;
  const bool needs_remedy = done.error().message.empty() && !is_transient(done.error());
  co_return fail(done.error().code, "can't publish {}: {}{}", ledger_.describe(id), done.error().text(),
                 needs_remedy ? "; mend that on the backing store, and the drain goes on" : "");
}

Async<> Publisher::dispatch(const Step& step, Entry& landed) {
  if (step.kind == Step::Kind::kMake || step.kind == Step::Kind::kMakeHidden) return make(step, landed);
  if (step.kind == Step::Kind::kLink) return link(step, landed);
  if (step.kind == Step::Kind::kPut) return put(step, landed);
  if (step.kind == Step::Kind::kPatch) return patch(step, landed);
  if (step.kind == Step::Kind::kMove) return move(step, landed);
  if (step.kind == Step::Kind::kHide) return hide(step, landed);
  if (step.kind == Step::Kind::kRemove) return remove(step, landed);
  return set_attributes(step.entry, landed);
}

}  // namespace cistern
