#include "fs/drain/conflict/conflicts.hpp"

#include "fs/backing/comparison.hpp"
#include "fs/drain/tree/checked_rename.hpp"

namespace cistern::fs {
namespace {

Failure keeps_changing() { return fail(EAGAIN, "something else keeps changing it on the backing store"); }

bool is_empty_file(const Entry& entry) { return is_file(entry) && entry.base().size() == 0; }

// That times alone were set can't be proven, so it is kept unless the bare store would have lost it anyway.
bool is_worth_keeping(const Entry& theirs, const std::optional<Entry>& expected, FileTime time) {
  const bool was_retimed_before =
      expected && seems_retimed(theirs, expected->base()) && theirs.ctime() < time;
  return !is_empty_file(theirs) && !was_retimed_before;
}

bool is_later(const Entry& theirs, const std::optional<Entry>& expected, FileTime time) {
  return time_written(theirs) > time && !(expected && seems_retimed(theirs, expected->base()));
}

// Returns the name that it has got.
Result<std::string> keep_in(const BackingFile& folder, const std::string& wanted, const BackingFile& source,
                            const std::string& name, Keeping keeping) {
  LET(const Entry found, source.stat_afresh(name));
  const bool keeps_name = keeping != Keeping::kMove && !is_directory(found);
  std::string unused = wanted;
  for (int number = 2;; unused = fmt::format("{}.{}", wanted, number++)) {
    const auto taken = folder.stat_afresh(unused);
    if (failed_with(taken, ENOENT)) break;
    if (!taken) return Failure(taken.error());
    if (keeps_name && same_version(taken->base(), found.base())) return unused;
  }
  Result<> kept = keeping == Keeping::kLink && keeps_name ? source.link(name, folder, unused) : fail(EPERM);
  if (keeping != Keeping::kCopy && !kept && !is_transient(kept.error()))
    kept = rename_over(source, name, found.base().identity(), folder, unused, std::nullopt);
  const bool copies = keeping == Keeping::kCopy || failed_with(kept, EXDEV) || failed_with(kept, EBUSY);
  if (copies) TRY(copy_tree(source, name, folder, unused));
  if (!copies) TRY(kept);
  TRY(folder.sync_names());
  if (copies && !keeps_name) TRY(remove_tree(source, name));
  return unused;
}

}  // namespace

struct Conflicts::Findings {
  // What is at the source, unless someone else's later work has taken its place.
  std::optional<Entry> ours;
  std::optional<Entry> theirs;
  bool is_equal = false;
  bool is_theirs_later = false;
  bool keeps_theirs = false;
  bool merges = false;
};

Path Conflicts::path_of(const DentryKey& place) const {
  Path path = journal_.path(place.first);
  path.push_back(place.second);
  return path;
}

void Conflicts::report(const DentryKey& place, std::string_view outcome) {
  alerts_.raise_again(Alerts::Kind::kConflict, fmt::format("{} was also changed outside the job; {}",
                                                           describe_path(path_of(place)), outcome));
}

Async<Conflicts::Refuge> Conflicts::refuge_for(const DentryKey& shown) {
  CO_TRY(co_await folder_.make(journal_.path(shown.first)));
  Refuge refuge{.directory = folder_.path_for(path_of(shown))};
  refuge.name = refuge.directory.back();
  refuge.directory.pop_back();
  auto made = co_await folder_.make_directories(refuge.directory);
  // An earlier file may have the name of a directory on the way.
  if (!made && !is_transient(made.error()))
    made = co_await folder_.make_directories(refuge.directory = folder_.path());
  tree_.note_disturbance(kRoot);
  if (!made) co_return Failure(made.error());
  refuge.identity = made->base().identity();
  co_return refuge;
}

Async<std::string> Conflicts::set_aside(DentryKey from, DentryKey shown, Keeping keeping) {
  CO_LET(const Refuge refuge, co_await refuge_for(shown));
  CO_LET(const Path directory, journal_.published_path(from.first));
  const auto kept = co_await keep(directory, from.second, refuge, keeping);
  tree_.note_change(from.first);
  co_return kept;
}

Async<std::string> Conflicts::keep(Path directory, std::string name, Refuge refuge, Keeping keeping) {
  CO_TRY(co_await tree_.between(directory, refuge.directory,
                                [&](const BackingFile& source, const BackingFile& folder) -> Result<> {
                                  LET(refuge.name, keep_in(folder, refuge.name, source, name, keeping));
                                  return {};
                                }));
  refuge.directory.push_back(refuge.name);
  co_return describe_path(refuge.directory);
}

Async<Conflicts::Findings> Conflicts::examine(const JobChange& change, const std::optional<Entry>& expected) {
  CO_LET(const Path from, journal_.published_path(parent_of(change.object)));
  CO_LET(const Path to, journal_.published_path(change.place.first));
  Findings findings;
  const BackingTree::WorkInTwo work = [&](const BackingFile& source,
                                          const BackingFile& destination) -> Result<> {
    LET(Entry ours, source.stat_afresh(change.object.name()));
    // What took its place before the job moved it is what the job has moved.
    if (ours.base().identity() != change.object.base().identity() &&
        (!same_type(ours, change.object) || time_written(ours) > change.time))
      return {};
    ours.set_id(change.object.id());
    move_to(ours, dentry_of(change.object));
    findings.ours = ours;

    const auto theirs = destination.stat_afresh(change.place.second);
    if (!theirs) return failed_with(theirs, ENOENT) ? Result<>{} : Failure(theirs.error());
    findings.theirs = *theirs;
    move_to(*findings.theirs, change.place);
    if (expected && !is_directory(*theirs) && is_as_left(*theirs, *expected)) return {};
    LET(const Comparison comparison, compare(source, ours.name(), destination, change.place.second));
    findings.is_equal = comparison.is_equal;
    if (is_directory(*theirs)) {
      // A file never pushes a directory aside, and of two equal ones the first stays.
      findings.is_theirs_later =
          !is_directory(ours) || comparison.is_equal || comparison.written > change.time;
      findings.keeps_theirs = true;
      // On the bare store, those files would have been put into the job's directory.
      findings.merges = is_directory(ours) && !comparison.shares_names && time_written(*theirs) > change.time;
    } else {
      findings.is_theirs_later = !is_directory(ours) && is_later(*theirs, expected, change.time);
      // Where both have made the file, an empty one comes of a `touch` or a lock, which would have kept the
      // bytes.
      if (!expected && is_file(ours) && is_file(*theirs) && is_empty_file(ours) != is_empty_file(*theirs))
        findings.is_theirs_later = is_empty_file(ours);
      findings.keeps_theirs = !comparison.is_equal && is_worth_keeping(*theirs, expected, change.time);
    }
    return {};
  };
  const auto examined = co_await tree_.between(from, to, work);
  if (!examined) co_return failed_with(examined, ENOENT) ? keeps_changing() : Failure(examined.error());
  co_return findings;
}

Async<Renamer::Arrival> Conflicts::win(const JobChange& change, const Findings& findings) {
  const Entry ours = findings.ours.value_or(Entry());
  std::optional<Entry> occupant = findings.theirs;
  // No rename puts a directory in the place of something else, or of one that is not empty.
  const bool must_go_first = occupant && is_directory(ours);
  bool keeps_theirs = findings.keeps_theirs;
  if (findings.merges) CO_TRY(co_await merge(change.place, ours));
  if (must_go_first && (!keeps_theirs || is_directory(*occupant))) {
    const auto removed = co_await tree_.in_directory(change.place.first, [&](const BackingFile& directory) {
      return directory.remove(change.place.second, is_directory(*occupant));
    });
    keeps_theirs = keeps_theirs && !removed;
  }
  if (keeps_theirs) {
    CO_LET(const std::string kept,
           co_await set_aside(change.place, change.place, must_go_first ? Keeping::kMove : Keeping::kLink));
    report(change.place, "the job's version is the later, and the other is in " + kept);
  }
  if (must_go_first) occupant.reset();
  co_return co_await renamer_.rename(ours, change.place, occupant);
}

Async<Renamer::Arrival> Conflicts::lose(const JobChange& change, const Findings& findings) {
  const Entry ours = findings.ours.value_or(Entry());
  const Entry theirs = findings.theirs.value_or(Entry());
  if (is_directory(ours)) co_await staging_.discard_within(id_of(ours));
  if (findings.is_equal || is_empty_file(ours)) {
    CO_TRY(co_await tree_.in_directory(
        parent_of(ours), [&](const BackingFile& directory) { return remove_tree(directory, ours.name()); }));
    tree_.note_change(parent_of(ours));
  } else {
    CO_LET(const std::string kept, co_await set_aside(dentry_of(ours), change.place, Keeping::kMove));
    report(change.place, "that version stays, and the job's is in " + kept);
  }
  co_return (findings.is_equal && is_last_word(change)) || is_directory(ours) ? theirs.base() : ours.base();
}

// If not, the job's next change, which may be the earlier too, would take their file for its own.
bool Conflicts::is_last_word(const JobChange& change) const {
  return journal_.named(change.place).value_or(Entry()).seq() <= change.seq;
}

// Gives their file the attributes of the job's equal one. A new file would not have its locks and readers.
Async<Entry> Conflicts::adopt(const Entry& ours, const Entry& theirs) {
  Entry wanted = theirs;
  wanted.set_mode(ours.mode());
  wanted.set_mtime(ours.mtime());
  CO_TRY(co_await tree_.in_directory(parent_of(ours), [&](const BackingFile& directory) {
    return directory.read_xattrs(ours.name(), wanted);
  }));
  Entry adopted;
  CO_TRY(co_await tree_.in_directory(parent_of(theirs), [&](const BackingFile& directory) -> Result<> {
    TRY(directory.set_attributes(theirs.name(), theirs, wanted));
    LET(adopted, directory.stat_uncached(theirs.name()));
    return {};
  }));
  if (adopted.base().identity() != theirs.base().identity()) co_return keeps_changing();
  co_return adopted;
}

// What can't be moved stays, and is set aside with its directory.
Async<> Conflicts::merge(const DentryKey& from, const Entry& into) {
  CO_LET(Path source, journal_.published_path(from.first));
  CO_LET(Path destination, journal_.published_path(parent_of(into)));
  source.push_back(from.second);
  destination.push_back(into.name());
  co_return co_await tree_.between(
      source, destination, [](const BackingFile& theirs, const BackingFile& ours) -> Result<> {
        LET(const auto names, shown_names(theirs));
        for (const std::string& name : names) {
          if (auto moved = theirs.rename(name, ours, name, false); !moved && is_transient(moved.error()))
            return moved;
        }
        return ours.sync_names();
      });
}

Async<Renamer::Arrival> Conflicts::take_name(JobChange change, std::optional<Entry> expected) {
  CO_LET(Findings findings, co_await examine(change, expected));
  if (!findings.ours) {
    report(dentry_of(change.object),
           fmt::format("that version stays, and the one that the job had renamed to {} is gone",
                       describe_path(path_of(change.place))));
    co_return std::nullopt;
  }
  if (const auto& theirs = findings.theirs; theirs && findings.is_equal && !findings.is_theirs_later &&
                                            is_file(*theirs) && !theirs->linked() &&
                                            !findings.ours->linked() && is_last_word(change)) {
    const auto adopted = co_await adopt(*findings.ours, *theirs);
    if (!adopted && is_transient(adopted.error())) co_return Failure(adopted.error());
    if (adopted) findings.theirs = *adopted;
    findings.is_theirs_later = adopted.has_value();
  }
  auto settling = findings.is_theirs_later ? lose(change, findings) : win(change, findings);
  const auto arrival = co_await std::move(settling);
  if (failed_with(arrival, EEXIST) || failed_with(arrival, ENOTEMPTY)) co_return keeps_changing();
  // So that a check finds that the mount has yet to show it.
  const bool is_foreign = findings.ours->base().identity() != change.object.base().identity();
  co_return arrival&& is_foreign ? Renamer::Arrival(change.object.base()) : arrival;
}

void Conflicts::note_rename(const JobChange& change, const Renamer::Arrival& arrival) {
  const Entry& known = change.object;
  const bool was_written = arrival && is_file(known) && !known.linked() &&
                           !same_version(*arrival, known.base()) && arrival->mtime() > change.time;
  if (arrival && !was_written) return;
  report(dentry_of(known), fmt::format("it was {} before the job's rename had drained, so {} {}",
                                       arrival ? "modified" : "deleted", describe_path(path_of(change.place)),
                                       arrival ? "has that change too" : "is missing"));
}

Async<bool> Conflicts::rewrite(JobChange change, Entry theirs, Upload version) {
  const bool loses = is_later(theirs, change.object, change.time);
  if (!loses && !is_worth_keeping(theirs, change.object, change.time)) co_return true;
  // Only beside theirs can the job's bytes be compared.
  CO_LET(const Refuge refuge, co_await refuge_for(change.place));
  version.mutable_directory()->Assign(refuge.directory.begin(), refuge.directory.end());
  version.set_directory_identity(refuge.identity);
  CO_TRY(co_await dispatcher_.send_outside_mount(version));
  CO_LET(const Path directory, journal_.published_path(change.place.first));
  bool is_equal = false;
  CO_TRY(co_await tree_.between(
      refuge.directory, directory, [&](const BackingFile& folder, const BackingFile& beside) -> Result<> {
        LET(const Comparison comparison, compare(folder, version.name(), beside, change.place.second));
        is_equal = comparison.is_equal;
        return is_equal || !loses ? folder.remove(version.name(), false) : Result<>{};
      }));
  if (is_equal) {
    co_await folder_.prune();
  } else if (loses) {
    CO_LET(const std::string kept, co_await keep(refuge.directory, version.name(), refuge, Keeping::kMove));
    report(change.place, "that version stays, and the job's is in " + kept);
  } else {
    CO_LET(const std::string kept, co_await keep(directory, change.place.second, refuge, Keeping::kCopy));
    report(change.place, "the job's version is the later, and the other is in " + kept);
  }
  co_return !loses;
}

Async<std::optional<Fingerprint>> Conflicts::give_up_name(JobChange change) {
  const std::optional<Entry> known = change.object;
  Entry theirs;
  CO_TRY(co_await tree_.in_directory(parent_of(*known), [&](const BackingFile& directory) -> Result<> {
    LET(theirs, directory.stat_afresh(known->name()));
    return {};
  }));
  const bool stays = is_directory(theirs) || is_directory(*known) || is_later(theirs, known, change.time);
  const bool is_same_link = S_ISLNK(theirs.mode()) && theirs.target() == known->target();
  if (!stays && (is_same_link || !is_worth_keeping(theirs, known, change.time))) co_return theirs.base();
  if (stays && !is_hidden(known->name())) {
    if (!is_empty_file(theirs)) report(change.place, "the job's delete spares that version");
    co_return std::nullopt;
  }
  CO_TRY(co_await rescue_remains(std::move(change)));
  co_return std::nullopt;
}

Async<> Conflicts::rescue_remains(JobChange change) {
  CO_LET(const std::string kept, co_await set_aside(dentry_of(change.object), change.place, Keeping::kMove));
  report(change.place, "the job has deleted it, and the other version is in " + kept);
  co_return Result<>{};
}

}  // namespace cistern::fs
