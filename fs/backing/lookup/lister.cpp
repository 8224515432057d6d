#include "fs/backing/lookup/lister.hpp"

#include <fcntl.h>
#include <spdlog/spdlog.h>
#include <unistd.h>

#include <thread>

namespace cistern::fs {
namespace {

// A listing keeps its thread while the loop takes each batch, which may need another one.
constexpr size_t kMaxListings = 16;
constexpr unsigned kAllRights = R_OK | W_OK | X_OK;

// The most that the store can grant, where the mode does not settle it: there may be an ACL, and root may be
// squashed.
std::optional<unsigned> doubtful_rights(const Entry& entry, const AncestorChain& directory) {
  const uid_t user = ::geteuid();
  if (S_ISLNK(entry.mode())) return std::nullopt;
  if (user != 0) {
    if (user == entry.uid()) return std::nullopt;
    return (entry.mode() >> 3U | entry.mode()) & kAllRights;
  }
  const bool limited = !directory.links().empty() && directory.links(0).has_granted();
  if (is_directory(entry) || limited || (entry.mode() & 0600U) != 0600U) return kAllRights;
  return std::nullopt;
}

// Lustre prefetches attributes only for a thread that asks for them in the order in which it listed. So
// others help only where each is seen to take a round trip.
void spread_if_slow(size_t count, const std::function<void(size_t)>& work) {
  constexpr size_t kSlowInARow = 8;
  constexpr size_t kHelpers = 15;
  constexpr Duration kRoundTrip = 500us;
  std::atomic<size_t> next = 0;
  for (size_t slow = 0; next < count && slow < kSlowInARow;) {
    const Instant began = Clock::now();
    work(next++);
    slow = Clock::now() - began > kRoundTrip ? slow + 1 : 0;
  }
  const auto work_on = [&] {
    for (size_t index = next++; index < count; index = next++) work(index);
  };
  const size_t wanted = std::min(kHelpers, (count - next) / 4);
  std::vector<std::jthread> helpers;
  try {
    while (helpers.size() < wanted) helpers.emplace_back(work_on);
  } catch (const std::system_error& error) {
    spdlog::debug("no thread to help with a listing: {}", error.what());
  }
  work_on();
}

}  // namespace

Lister::Lister(Cluster& cluster, const Backing& backing, Locator& locator, BlockingPool& pool, bool tidies)
    : cluster_(cluster),
      backing_(backing),
      locator_(locator),
      pool_(pool),
      tidies_(tidies),
      listings_(cluster.loop(), kMaxListings) {}

Result<Entry> Lister::describe(const BackingFile& directory, const AncestorChain& chain,
                               const std::string& name, Stat stat) const {
  const DentryKey place{directory_of(chain), name};
  if (is_reserved(place)) return fail(ENOENT);
  const FileTime checked = file_time_now();
  LET(Entry entry, (directory.*stat)(name));
  if (hidden_identities_.contains(entry.base().identity())) return fail(ENOENT);
  move_to(entry, place);
  entry.set_checked(checked);
  entry.set_unsettled(std::chrono::abs((checked - entry.ctime()) * 1ns) < backing_.traits().settling_time());
  const FileId id = listed_id(place.first, entry.mode(), name);
  entry.set_id(raw(place.first == kAboveRoot ? kRoot : id));
  if (name == "." && place.first != kAboveRoot) return entry;

  if (const auto asked = doubtful_rights(entry, chain)) {
    const unsigned granted =
        directory.rights(name, *asked & (entry.has_granted() ? entry.granted() : kAllRights));
    if (granted != kAllRights || ::geteuid() != 0) entry.set_granted(granted);
  }
  const bool has_xattrs =
      backing_.traits().user_xattrs || backing_.traits().acls || backing_.traits().nfs4_acls;
  entry.set_xattrs_unread(has_xattrs && (is_file(entry) || is_directory(entry)));
  // A directory's default ACL decides the mode of what is made in it, which must not wait for the store.
  if (has_xattrs && is_directory(entry)) std::ignore = directory.read_xattrs(name, entry);
  return entry;
}

Async<> Lister::visit(const AncestorChain& directory, Locator::Work work) {
  if (!directory.links().empty()) co_return co_await locator_.visit(directory, O_PATH, std::move(work));
  co_return co_await pool_.run([&]() -> Result<> {
    LET(const BackingFile root, backing_.directory({}));
    return work(root);
  });
}

Async<Entry> Lister::find(const AncestorChain& directory, const std::string& name) {
  Result<Entry> found;
  const Locator::Work work = [&](const BackingFile& opened) -> Result<> {
    found = describe(opened, directory, name, &BackingFile::stat_afresh);
    return failed_with(found, ESTALE) ? fail(ESTALE) : Result<>{};
  };
  CO_TRY(co_await visit(directory, work));
  co_return found;
}

Async<Entry> Lister::list(const AncestorChain& directory, bool thorough, std::optional<size_t> most,
                          Take take) {
  const auto permit = co_await listings_.acquire();
  Entry itself;
  // A batch at a time, so that a listing of any length needs little memory.
  const auto pass_on = [&](std::vector<Entry> entries) {
    return pool_.call_loop(
        [&take, entries = std::move(entries)]() mutable { return take(std::move(entries)); });
  };
  const uint64_t job = cluster_.epoch().job();
  const Locator::Work work = [&](const BackingFile& opened) -> Result<> {
    LET(itself, describe(opened, directory, ".", &BackingFile::stat_afresh));
    if (directory.links().empty()) return pass_on({itself});
    const auto describe_all = [&](std::span<const std::string> names) -> Result<> {
      std::vector<Result<Entry>> found(names.size());
      spread_if_slow(names.size(), [&](size_t index) {
        const std::string& name = names[index];
        Result<Entry>& entry = found[index];
        if (tidies_ && is_hidden(name)) clear_leftover(opened, name, job);
        entry =
            describe(opened, directory, name, thorough ? &BackingFile::stat_uncached : &BackingFile::stat);
        if (failed_with(entry, ENOENT) || failed_with(entry, ESTALE))
          entry = describe(opened, directory, name, &BackingFile::stat_afresh);
      });
      std::vector<Entry> entries;
      for (Result<Entry>& entry : found) {
        if (entry) entries.push_back(std::move(*entry));
        if (!entry && entry.error().code != ENOENT) return Failure(entry.error());
      }
      return pass_on(std::move(entries));
    };
    constexpr size_t kBatch = BackingFile::kListingBatch;
    const auto take_names = [&](std::span<const std::string> names) -> Result<> {
      if (most && names.size() > *most) return fail(E2BIG);
      for (size_t first = 0; first < names.size(); first += kBatch)
        TRY(describe_all(names.subspan(first, std::min(kBatch, names.size() - first))));
      return {};
    };
    return opened.list(take_names, most ? *most + 1 : kBatch);
  };
  CO_TRY(co_await visit(directory, work));

  co_return itself;
}

}  // namespace cistern::fs
