#include "fs/backing/locator.hpp"

#include <fcntl.h>

namespace cistern {
namespace {

constexpr size_t kListingBatch = 256;

// The path in the mount, which is right unless a rename has yet to drain.
Path likely_path(const Chain& chain) {
  Path path;
  for (const Entry& link : chain.links()) {
    if (id_of(link) != kRoot) path.insert(path.begin(), link.name());
  }
  return path;
}

}  // namespace

Locator::Locator(Cluster& cluster, const Backing& backing, BlockingPool& pool)
    : cluster_(cluster),
      backing_(backing),
      pool_(pool),
      space_(backing.space()),
      space_heard_(cluster.loop()) {}

Result<BackingFile> Locator::open_checked(const Path& path, const Entry& expected, bool changed) const {
  if (path.empty() != (id_of(expected) == kRoot)) return fail(ESTALE);
  const bool directory = is_directory(expected);
  LET(BackingFile file, backing_.directory(std::span(path).first(path.size() - (directory ? 0 : 1))));
  if (!directory) {
    LET(file, file.open(path.back(), O_RDONLY));
  }
  LET(const Entry found, file.stat());
  const Stamp& is = found.base();
  const Stamp& was = expected.base();
  if (is.identity() != was.identity()) return fail(ESTALE);
  if (!directory && !changed && (is.size() != was.size() || is.mtime() != was.mtime())) return fail(ESTALE);
  return file;
}

Async<BackingFile> Locator::open(const Chain& chain) {
  Entry expected = chain.links(0);
  const bool published = !expected.has_base();
  Path path = likely_path(chain);
  Result<BackingFile> file = fail(ESTALE);
  if (!published) file = co_await pool_.run([&] { return open_checked(path, expected, false); });

  Locate request;
  if (!file) *request.mutable_chain() = chain;
  for (Duration pause = 1ms; !file; pause *= 2) {
    const auto located = co_await cluster_.call_sequencer<Located>(request, cluster_.peer_timeout());
    if (failed_with(located, ENOENT)) co_return fail(ESTALE, "it has been deleted");
    if (!located) co_return Failure(located.error());
    if (published) *expected.mutable_base() = located->landed();
    path.assign(located->path().begin(), located->path().end());
    file = co_await pool_.run([&] { return open_checked(path, expected, located->has_landed()); });
    const bool moved = failed_with(file, ESTALE) || failed_with(file, ENOENT) || failed_with(file, ENOTDIR);
    if (!moved) break;
    if (!located->draining() || pause > 1s) {
      co_return fail(ESTALE, "{} has changed on the backing store since the job first saw it",
                     printable(expected.name()));
    }
    co_await cluster_.loop().sleep(pause);
  }
  co_return file;
}

Result<Entry> Locator::describe(const BackingFile& directory, const Place& place) const {
  if (is_reserved(place)) return fail(ENOENT);
  LET(Entry entry, directory.stat(place.second));
  const uint64_t identity = entry.base().identity();
  if (identity == hidden_identity_) return fail(ENOENT);
  move_to(entry, place);
  // With the place mixed in, neither a reused inode number nor a hard link gives two objects one id.
  const FileId id = backing_id(stable_hash({identity, raw(place.first)}, place.second));
  entry.set_id(raw(place.first == kAboveRoot ? kRoot : id));
  return entry;
}

Async<Entry> Locator::find(const Chain& directory, const std::string& name) {
  CO_LET(const BackingFile opened, co_await open(directory));
  co_return co_await pool_.run([&] { return describe(opened, {directory_of(directory), name}); });
}

Async<> Locator::list(const Chain& directory, std::function<void(std::span<const Entry>)> take) {
  if (directory.links().empty()) {
    CO_LET(const BackingFile opened, co_await pool_.run([&] { return backing_.directory({}); }));
    CO_LET(const Entry root, co_await pool_.run([&] { return describe(opened, {kAboveRoot, "."}); }));
    take({&root, 1});
    co_return Result<>{};
  }
  CO_LET(const BackingFile opened, co_await open(directory));
  co_return co_await pool_.run([&] { return list_blocking(opened, directory_of(directory), take); });
}

// Lustre prefetches attributes only for a thread that asks for them in the order in which it listed.
Result<> Locator::list_blocking(const BackingFile& directory, FileId id,
                                const std::function<void(std::span<const Entry>)>& take) {
  LET(const auto names, directory.names());
  std::vector<Entry> batch;
  for (const std::string& name : names) {
    auto entry = describe(directory, {id, name});
    if (entry) batch.push_back(std::move(*entry));
    if (!entry && entry.error().code != ENOENT) return Failure(entry.error());
    if (batch.size() == kListingBatch || &name == &names.back()) {
      cluster_.loop().post([&take, entries = std::exchange(batch, {})] { take(entries); });
    }
  }
  return {};
}

Async<struct statvfs> Locator::space() {
  if (!std::exchange(asking_for_space_, true)) cluster_.loop().spawn([this] { return refresh_space(); });
  co_await space_heard_.wait(50ms);
  co_return space_;
}

Task<> Locator::refresh_space() {
  space_ = co_await pool_.run([this] { return backing_.space(); });
  asking_for_space_ = false;
  space_heard_.notify_all();
}

}  // namespace cistern
