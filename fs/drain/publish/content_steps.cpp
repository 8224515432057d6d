#include "fs/drain/publish/content_steps.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>

#include "fs/backing/comparison.hpp"
#include "fs/drain/tree/checked_rename.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

// Whether `found` may be what an attempt at a patch has left, rather than someone else's later work. The
// intent has the file as it was before, and, if the attempt ended, as that left it.
bool is_own_attempt(const PublishLog::StepIntent& intent, const Entry& found, const Layout& patch) {
  constexpr uint64_t kSlowestBytesPerSecond = 1 << 20U;
  if (intent.fingerprints_size() > 1) return same_version(found.base(), intent.fingerprints(1));
  return found.base().identity() == intent.fingerprints(0).identity() &&
         (found.ctime() - intent.time()) * 1ns <
             30s + 1s * static_cast<int64_t>(patch.stored_bytes() / kSlowestBytesPerSecond);
}

// Where a patch goes whose file has been deleted or replaced: under its own name it would pass for the whole
// file.
std::string rescue_name(const std::string& name) { return name.substr(0, 200) + ".rescued-by-cistern"; }

void take_attributes(Entry& published, const Entry& entry) {
  if (entry.seq() < published.seq()) return;  // a version that was confirmed late
  published.set_seq(entry.seq());
  published.set_mode(entry.mode());
  published.set_mode_is_inherited(entry.mode_is_inherited());
  published.set_uid(entry.uid());
  published.set_gid(entry.gid());
  published.set_atime(entry.atime());
  published.set_mtime(entry.mtime());
  published.set_xattrs_unread(entry.xattrs_unread());
  *published.mutable_xattrs() = entry.xattrs();
}

void note_arrival(Entry& published, const Step& put, const Entry& staged, const Fingerprint& arrival) {
  *published.mutable_base() = arrival;
  published.set_allocated(staged.allocated());
  published.set_removed(false);
  published.set_linked(put.entry.linked());
  published.clear_diverged();
  published.set_content_seq(put.entry.content_seq());
}

// A rewritten file keeps what the job has neither read nor set of its predecessor, or someone else has
// changed.
Result<> keep_unseen_attributes(const BackingFile& directory, const Entry& before, Entry& wanted) {
  LET(const Entry found, directory.stat_uncached(before.name()));
  if (!is_file(found)) return {};
  // What was noted under one name of a linked file may be outdated.
  if (!before.linked() && wanted.mode() == before.mode()) wanted.set_mode(found.mode());
  if (!before.linked() && wanted.gid() == before.gid()) wanted.set_gid(found.gid());
  if (!wanted.xattrs_unread() && !wanted.mode_is_inherited()) return {};
  return directory.read_xattrs(before.name(), wanted, BackingFile::Xattrs::kKept);
}

}  // namespace

// Gives the hidden file the attributes that were set after its upload began, or that it takes over.
Async<> ContentSteps::finish_upload(const Step& step, const Entry& before, const Entry& published,
                                    Entry& staged) {
  const bool has_own_atime = made_by_job(file_of(before)) || before.atime() != step.entry.atime();
  Entry wanted = published;
  if (!before.removed() && !is_stand_in(before)) {
    const auto kept = co_await tree_.in_directory(parent_of(published), [&](const BackingFile& directory) {
      return keep_unseen_attributes(directory, before, wanted);
    });
    if (!kept && is_transient(kept.error())) co_return kept;
  }
  if (!has_own_atime) wanted.set_atime(staged.atime());
  if (wanted.seq() == staged.seq() && (made_by_job(file_of(published)) || !has_own_atime) &&
      wanted.mode() == staged.mode() && wanted.gid() == staged.gid() &&
      wanted.xattrs_size() <= published.xattrs_size()) {
    co_return Result<>{};
  }

  const Fingerprint uploaded = staged.base();
  const auto set =
      co_await tree_.in_directory(parent_of(staged), [&](const BackingFile& directory) -> Result<> {
        LET(const Entry there, directory.stat_expecting(staged.name(), staged.base().identity()));
        Entry present = staged;
        present.set_mode(there.mode());
        present.set_mtime(there.mtime());
        TRY(set_attributes_leniently(directory, staged.name(), present, wanted));
        LET(const Entry found, directory.stat(staged.name()));
        *staged.mutable_base() = found.base();
        return {};
      });
  // It may have taken its name at an earlier attempt.
  if (!set) co_return failed_with(set, ENOENT) ? Result<>{} : set;
  co_return same_version(uploaded, staged.base()) ? Result<>{} : staging_.restate(step, staged);
}

Async<> ContentSteps::put(const Step& step, Entry& published) {
  CO_LET(Entry staged, co_await staging_.staged(step));
  const auto replaced = tree_.present(step.replaced);
  const auto occupant = published.removed() ? replaced : published;
  const Entry before = published;
  take_attributes(published, step.entry);
  CO_TRY(co_await finish_upload(step, before, published, staged));

  const DentryKey place = dentry_of(published);
  CO_TRY(co_await log_.secure_for(step, place));
  if (replaced) CO_TRY(co_await unlinked_files_.keep(*replaced));
  auto named = co_await renamer_.name_upload(staged, place, occupant);
  if (policy_.is_contested(step, named) && step.appends && !occupant)
    co_return co_await join_log(step, staged, published);
  if (policy_.is_contested(step, named))
    named = co_await conflicts_.take_name(Conflicts::change_of(step, staged, place), occupant);
  CO_LET(const auto arrival, std::move(named));
  staging_.forget(step, log_.outcome());
  if (!arrival) {
    staging_.note_vanished(staged);
    co_return fail(EAGAIN, "its upload has gone, and is made again");
  }
  note_arrival(published, step, staged, *arrival);
  log_.note_absent(replaced);
  co_return Result<>{};
}

Async<Entry> ContentSteps::finish_in_place(const Step& step, Entry staged) {
  Entry published = as_noted(step.entry);
  CO_TRY(co_await finish_upload(step, published, published, staged));
  note_arrival(published, step, staged, staged.base());
  co_return published;
}

// Both have made the file to append to it, so it gets the lines of both.
Async<> ContentSteps::join_log(const Step& step, const Entry& staged, Entry& published) {
  Step lines = step;
  lines.layout = {};
  for (const Extent& extent : step.layout.extents()) lines.layout.put(extent);
  published.clear_removed();
  CO_TRY(co_await patch(lines, published));
  const auto removed = co_await tree_.in_directory(parent_of(staged), [&](const BackingFile& directory) {
    return directory.remove(staged.name(), false);
  });
  if (!removed) stale_.suspect(parent_of(staged));
  staging_.forget(step, log_.outcome());
  co_return Result<>{};
}

// Returns the file as it was before the first attempt, which may have changed it and then failed.
Async<Fingerprint> ContentSteps::begin_patch(const Step& step, const Entry& published, const Entry& found) {
  const bool inherited = policy_.is_inherited(step.entry);
  const auto earlier = log_.recall(published.id());
  const bool repeats =
      earlier && (is_own_attempt(*earlier, found, step.layout) || (!inherited && !step.appends));
  if (inherited && !repeats && !step.appends && !is_as_left(found, published)) co_return conflict();
  PublishLog::StepIntent intent;
  const Fingerprint before = *intent.add_fingerprints() = repeats ? earlier->fingerprints(0) : found.base();
  CO_TRY(co_await log_.remember(published.id(), std::move(intent)));
  co_return before;
}

Task<> ContentSteps::note_failed_patch(const Entry& published) {
  auto intent = log_.recall(published.id());
  if (!intent) co_return;
  const auto seen =
      co_await tree_.in_directory(parent_of(published), [&](const BackingFile& directory) -> Result<> {
        LET(const Entry left, directory.stat_afresh(published.name()));
        *intent->add_fingerprints() = left.base();
        return {};
      });
  if (seen) std::ignore = co_await log_.remember(published.id(), std::move(*intent));
}

// Whether someone else has written a file that the job has yet to begin changing in place.
bool ContentSteps::may_contest(const Step& step, const Entry& published, const Entry& found) const {
  if (policy_.holds(step) || log_.recall(published.id()) || same_version(found.base(), published.base()))
    return false;
  bool is_own = false;
  // A linked file's fingerprint is noted under only one of its names.
  if (published.linked())
    journal_.for_each_link(file_of(published), [&](const Entry& link) {
      is_own = is_own || same_version(found.base(), journal_.published(id_of(link)).value_or(Entry()).base());
    });
  return !is_own;
}

Async<> ContentSteps::patch(const Step& step, Entry& published) {
  take_attributes(published, step.entry);
  Entry target = published;
  std::optional<Entry> present;
  bool begins_rescue = false;
  CO_TRY(co_await tree_.in_directory(parent_of(published), [&](const BackingFile& directory) -> Result<> {
    const auto found = directory.stat_expecting(
        published.name(), [&](const Entry& is) { return same_version(is.base(), published.base()); });
    if (!found && found.error().code != ENOENT) return Failure(found.error());
    // Cut short by a later writer, it is no longer what the job has patched.
    const bool was_cut =
        found && !step.appends && !step.layout.whole() && may_contest(step, published, *found) &&
        found->base().size() < published.base().size() && time_written(*found) > step.entry.checked();
    if (found && !step.entry.vanished() && !was_cut) {
      // An append overwrites nothing, so it may go to a log that has been rotated.
      if (found->base().identity() == published.base().identity() || (step.appends && is_file(*found)))
        present = *found;
      if (present) return {};
      if (policy_.holds(step)) return conflict();
    }
    target.set_name(rescue_name(published.name()));
    begins_rescue = !directory.stat(target.name());
    if (begins_rescue) TRY(directory.open(target.name(), O_WRONLY | O_CREAT, 0600));
    return {};
  }));
  if (begins_rescue) {
    conflicts_.report(
        dentry_of(step.entry),
        fmt::format("it has gone or been replaced, so what the job writes into it goes to {} beside it",
                    printable(target.name())));
  }

  if (present && !step.appends && step.layout.whole() && may_contest(step, published, *present)) {
    Upload version;
    version.set_name(hidden_name(cluster_.epoch().job(), random_number()));
    *version.mutable_layout() = step.layout.to_stored();
    *version.mutable_attributes() = step.entry;
    CO_LET(const bool wins,
           co_await conflicts_.rewrite(Conflicts::change_of(step, published, dentry_of(published)), *present,
                                       version));
    if (!wins) {
      published.set_content_seq(step.entry.content_seq());
      published.set_diverged(true);
      co_return Result<>{};
    }
  }

  Layout layout = step.layout;
  // A further attempt must write the same bytes at the same place.
  const bool appends = step.appends && present && !log_.recall(published.id());
  if (present) {
    CO_LET(const Fingerprint before, co_await begin_patch(step, published, *present));
    *present->mutable_base() = before;
    const auto first = layout.extent_from(0);
    const bool moves = step.appends && first && first->offset != present->base().size();
    if (moves) layout.move_to(present->base().size());
    published.set_diverged(!layout.whole() &&
                           (published.diverged() || moves || !is_as_left(*present, published)));
  }
  const auto written = co_await dispatcher_.write_in_place(target, layout, appends);
  if (!written && present) co_await note_failed_patch(published);
  if (!written) co_return Failure(written.error());
  if (appends && written->base().size() != layout.size()) published.set_diverged(true);
  *published.mutable_base() = written->base();
  published.set_allocated(written->allocated());
  published.set_content_seq(step.entry.content_seq());
  co_return Result<>{};
}

Async<> ContentSteps::set_attributes(const Entry& wanted, Entry& published) {
  const Entry before = published;
  take_attributes(published, wanted);
  if (published.removed() || is_stand_in(published)) co_return Result<>{};
  if (is_directory(published) && (published.mode() & S_IWUSR) == 0)
    CO_TRY(co_await staging_.vacate(id_of(published)));
  const bool inherited = policy_.is_inherited(wanted);
  const FileId parent = id_of(published) == kRoot ? kRoot : parent_of(published);
  co_return co_await tree_.in_directory(parent, [&](const BackingFile& directory) -> Result<> {
    const auto there =
        directory.stat_expecting(published.name(), [&](const Entry& is) { return is_as_left(is, before); });
    if (failed_with(there, ENOENT)) return {};
    if (!there) return Failure(there.error());
    // An attempt that was cut short may have set the time already.
    Entry retimed = before;
    retimed.mutable_base()->set_mtime(published.mtime());
    const bool as_left = is_as_left(*there, before) || is_as_left(*there, retimed);
    if (!same_type(*there, before) ||
        (!is_directory(before) && there->base().identity() != before.base().identity()) ||
        (inherited && !as_left)) {
      spdlog::warn("{} has been replaced on the backing store, so its new attributes are skipped",
                   printable(published.name()));
      return {};
    }
    // A linked file may have been changed under another name.
    Entry present = before.linked() ? *there : before;
    present.set_atime(before.atime());
    TRY(set_attributes_leniently(directory, published.name(), present, published));
    // An edit from outside must still show as one.
    if (!as_left) return {};
    LET(const Entry found, directory.stat(published.name()));
    *published.mutable_base() = found.base();
    return {};
  });
}

}  // namespace cistern::fs
