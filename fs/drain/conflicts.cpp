#include "fs/drain/conflicts.hpp"

#include "fs/backing/comparison.hpp"

namespace cistern {
namespace {

Failure keeps_changing() { return fail(EAGAIN, "something else keeps changing it on the backing store"); }

bool is_empty_file(const Entry& entry) { return is_file(entry) && entry.base().size() == 0; }

// That times alone were set can't be proven, so it is kept unless the bare store would have lost it anyway.
bool is_worth_keeping(const Entry& theirs, const std::optional<Entry>& expected, FileTime time) {
  return !is_empty_file(theirs) &&
         !(expected && seems_retimed(theirs, expected->base()) && theirs.ctime() < time);
}

bool is_later(const Entry& theirs, const std::optional<Entry>& expected, FileTime time) {
  return time_written(theirs) > time && !(expected && seems_retimed(theirs, expected->base()));
}

// Returns the name that it has got.
Result<std::string> keep_in(const BackingFile& folder, const std::string& wanted, const BackingFile& source,
                            const std::string& name, bool keeps_name) {
  LET(const Entry found, source.stat_afresh(name));
  keeps_name = keeps_name && !is_directory(found);
  std::string unused = wanted;
  for (int number = 2;; unused = fmt::format("{}.{}", wanted, number++)) {
    const auto taken = folder.stat_afresh(unused);
    if (failed_with(taken, ENOENT)) break;
    if (!taken) return Failure(taken.error());
    if (keeps_name && same_version(taken->base(), found.base())) return unused;
  }
  Result<> kept = keeps_name ? source.link(name, folder, unused) : fail(EPERM);
  if (!kept && !is_transient(kept.error()))
    kept = rename_over(source, name, found.base().identity(), folder, unused, std::nullopt);
  const bool copies = failed_with(kept, EXDEV) || failed_with(kept, EBUSY);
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
};

Path Conflicts::path_of(const Place& place) const {
  Path path = ledger_.path(place.first);
  path.push_back(place.second);
  return path;
}

void Conflicts::report(const Place& place, std::string_view outcome) {
  alerts_.raise_again(Alerts::Kind::kConflict, fmt::format("{} was also changed outside the job; {}",
                                                           describe_path(path_of(place)), outcome));
}

Async<std::string> Conflicts::set_aside(Place from, Place shown, bool keeps_name) {
  CO_TRY(co_await folder_.make(ledger_.path(shown.first)));
  Path above = folder_.path_for(path_of(shown));
  const std::string wanted = above.back();
  above.pop_back();
  const auto made = co_await folder_.make_directories(above);
  if (!made && is_transient(made.error())) co_return Failure(made.error());
  // An earlier file may have the name of a directory on the way.
  if (!made) above = folder_.path();
  CO_LET(const Path directory, ledger_.landed_path(from.first));
  std::string name;
  CO_TRY(co_await tree_.between(directory, above,
                                [&](const BackingFile& source, const BackingFile& folder) -> Result<> {
                                  LET(name, keep_in(folder, wanted, source, from.second, keeps_name));
                                  return {};
                                }));
  tree_.note_change(from.first);
  tree_.note_disturbance(kRoot);
  above.push_back(std::move(name));
  co_return describe_path(above);
}

Async<Conflicts::Findings> Conflicts::examine(const Claim& claim, const std::optional<Entry>& expected) {
  CO_LET(const Path from, ledger_.landed_path(parent_of(claim.object)));
  CO_LET(const Path to, ledger_.landed_path(claim.place.first));
  Findings findings;
  const StoreTree::WorkInTwo work = [&](const BackingFile& source,
                                        const BackingFile& destination) -> Result<> {
    LET(Entry ours, source.stat_afresh(claim.object.name()));
    // What took its place before the job moved it is what the job has moved.
    if (ours.base().identity() != claim.object.base().identity() &&
        (!same_type(ours, claim.object) || time_written(ours) > claim.time))
      return {};
    ours.set_id(claim.object.id());
    move_to(ours, place_of(claim.object));
    findings.ours = ours;

    const auto theirs = destination.stat_afresh(claim.place.second);
    if (!theirs) return failed_with(theirs, ENOENT) ? Result<>{} : Failure(theirs.error());
    findings.theirs = *theirs;
    if (expected && !is_directory(*theirs) && is_as_left(*theirs, *expected)) return {};
    LET(const Comparison comparison, compare(source, ours.name(), destination, claim.place.second));
    findings.is_equal = comparison.is_equal;
    if (is_directory(*theirs)) {
      // A file never pushes a directory aside, and of two equal ones the first stays.
      findings.is_theirs_later =
          !is_directory(ours) || comparison.is_equal || comparison.written > claim.time;
      findings.keeps_theirs = true;
    } else {
      findings.is_theirs_later = !is_directory(ours) && is_later(*theirs, expected, claim.time);
      findings.keeps_theirs = !comparison.is_equal && is_worth_keeping(*theirs, expected, claim.time);
    }
    return {};
  };
  const auto examined = co_await tree_.between(from, to, work);
  if (!examined) co_return failed_with(examined, ENOENT) ? keeps_changing() : Failure(examined.error());
  co_return findings;
}

Async<StoreTree::Arrival> Conflicts::win(const Claim& claim, const Findings& findings) {
  const Entry ours = findings.ours.value_or(Entry());
  std::optional<Entry> occupant = findings.theirs;
  // No rename puts a directory in the place of something else, or of one that is not empty.
  const bool must_go_first = occupant && is_directory(ours);
  bool keeps_theirs = findings.keeps_theirs;
  if (must_go_first && (!keeps_theirs || is_directory(*occupant))) {
    const auto removed = co_await tree_.in_directory(claim.place.first, [&](const BackingFile& directory) {
      return directory.remove(claim.place.second, is_directory(*occupant));
    });
    keeps_theirs = keeps_theirs && !removed;
  }
  if (keeps_theirs) {
    CO_LET(const std::string kept, co_await set_aside(claim.place, claim.place, !must_go_first));
    report(claim.place, "the job's version is the later, and the other is in " + kept);
  }
  if (must_go_first) occupant.reset();
  co_return co_await tree_.rename(ours, claim.place, occupant);
}

Async<StoreTree::Arrival> Conflicts::lose(const Claim& claim, const Findings& findings) {
  const Entry ours = findings.ours.value_or(Entry());
  const Entry theirs = findings.theirs.value_or(Entry());
  if (is_directory(ours)) co_await staging_.discard_within(id_of(ours));
  if (findings.is_equal || is_empty_file(ours)) {
    CO_TRY(co_await tree_.in_directory(
        parent_of(ours), [&](const BackingFile& directory) { return remove_tree(directory, ours.name()); }));
    tree_.note_change(parent_of(ours));
  } else {
    CO_LET(const std::string kept, co_await set_aside(place_of(ours), claim.place, false));
    report(claim.place, "that version stays, and the job's is in " + kept);
  }
  // Else the job's next change, which may be the earlier too, would take it for its own.
  const bool is_last_word = ledger_.named(claim.place).value_or(Entry()).seq() <= claim.seq;
  co_return (findings.is_equal && is_last_word) || is_directory(ours) ? theirs.base() : ours.base();
}

Async<StoreTree::Arrival> Conflicts::take_name(Claim claim, std::optional<Entry> expected) {
  CO_LET(const Findings findings, co_await examine(claim, expected));
  if (!findings.ours) {
    report(place_of(claim.object), "that version came after the job's rename, and stays");
    co_return std::nullopt;
  }
  auto settling = findings.is_theirs_later ? lose(claim, findings) : win(claim, findings);
  const auto arrival = co_await std::move(settling);
  if (failed_with(arrival, EEXIST) || failed_with(arrival, ENOTEMPTY)) co_return keeps_changing();
  // So that a check finds that the mount has yet to show it.
  const bool is_foreign = findings.ours->base().identity() != claim.object.base().identity();
  co_return arrival&& is_foreign ? StoreTree::Arrival(claim.object.base()) : arrival;
}

Async<std::optional<Stamp>> Conflicts::give_up_name(Claim claim) {
  const std::optional<Entry> known = claim.object;
  Entry theirs;
  CO_TRY(co_await tree_.in_directory(parent_of(*known), [&](const BackingFile& directory) -> Result<> {
    LET(theirs, directory.stat_afresh(known->name()));
    return {};
  }));
  const bool stays = is_directory(theirs) || is_directory(*known) || is_later(theirs, known, claim.time);
  const bool is_same_link = S_ISLNK(theirs.mode()) && theirs.target() == known->target();
  if (!stays && (is_same_link || !is_worth_keeping(theirs, known, claim.time))) co_return theirs.base();
  if (stays && !is_hidden(known->name())) {
    if (!is_empty_file(theirs)) report(claim.place, "the job's delete spares that version");
    co_return std::nullopt;
  }
  CO_TRY(co_await rescue_remains(std::move(claim)));
  co_return std::nullopt;
}

Async<> Conflicts::rescue_remains(Claim claim) {
  CO_LET(const std::string kept, co_await set_aside(place_of(claim.object), claim.place, false));
  report(claim.place, "the job has deleted it, and the other version is in " + kept);
  co_return Result<>{};
}

}  // namespace cistern
