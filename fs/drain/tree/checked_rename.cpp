#include "fs/drain/tree/checked_rename.hpp"

#include <thread>

#include "fs/backing/hidden_names.hpp"
#include "transport/base/backoff.hpp"

namespace cistern::fs {
namespace {

// BeeGFS renames no file that is open, and the job's own reads keep one open for a moment.
constexpr Duration kBusyTimeout = 500ms;

}  // namespace

Result<> rename_over(const BackingFile& source, const std::string& name, uint64_t identity,
                     const BackingFile& destination, const std::string& new_name,
                     const std::optional<Entry>& occupant) {
  const auto has_arrived = [&]() -> Result<bool> {
    const auto arrived = destination.stat_afresh(new_name);
    if (!arrived && is_transient(arrived.error())) return Failure(arrived.error());
    if (!arrived || arrived->base().identity() != identity) return false;
    // Where a link stands in for the rename, its second half may be left.
    if (auto removed = is_hidden(name) ? source.remove(name, false) : Result<>{};
        !removed && is_transient(removed.error()))
      return Failure(removed.error());
    return true;
  };
  const auto occupied = occupant ? check_occupant(destination, new_name, *occupant) : false;
  if (!occupied) {
    LET(const bool arrived, is_hidden(name) ? has_arrived() : false);
    return arrived ? Result<>{} : Failure(occupied.error());
  }
  const bool replace = *occupied;
  // A name whose delete was held back may be another of the same file, and a rename would then do nothing.
  if (replace && occupant->base().identity() == identity && !is_hidden(name))
    return source.remove(name, false);
  auto moved = source.rename(name, destination, new_name, replace);
  if (failed_with(moved, EEXIST) || failed_with(moved, ESTALE)) {
    destination.refresh();
    moved = source.rename(name, destination, new_name, replace);
  }
  for (Backoff backoff(1ms); failed_with(moved, EBUSY) && backoff.total() < kBusyTimeout;) {
    std::this_thread::sleep_for(backoff.next());
    moved = source.rename(name, destination, new_name, replace);
  }
  if (moved) return {};
  // A network store can carry out a rename and report failure.
  LET(const bool arrived, has_arrived());
  return arrived ? Result<>{} : moved;
}

bool is_as_left(const Entry& found, const Entry& published) {
  if (is_directory(found) && is_directory(published)) return true;  // Only an empty one is ever removed.
  // A linked file's fingerprint is noted under only one of its names.
  if (!is_file(found) || published.linked()) return found.base().identity() == published.base().identity();
  return same_version(found.base(), published.base());
}

Failure half_built_is_gone() {
  return fail(EEXIST, "the hidden directory in which it was being built has been removed");
}

Failure conflict() {
  return fail(EEXIST,
              "something else has changed it on the backing store; move that away, and the drain goes on");
}

Result<bool> check_occupant(const BackingFile& directory, const std::string& name, const Entry& expected) {
  const auto found =
      directory.stat_expecting(name, [&](const Entry& is) { return is_as_left(is, expected); });
  if (failed_with(found, ENOENT)) return false;
  if (!found) return Failure(found.error());
  if (!is_as_left(*found, expected)) return conflict();
  return true;
}

}  // namespace cistern::fs
