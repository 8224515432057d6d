#include "fs/vfs/file/whole_files.hpp"

#include <sys/stat.h>

#include "fs/vfs/read/source_keys.hpp"
#include "transport/rpc/secret.hpp"

namespace cistern::fs {
namespace {

// It is read and rewritten under locks, through descriptors that stay open.
bool is_sqlite(const UniqueFd& file) {
  constexpr std::string_view kMagic = "SQLite format 3";
  std::array<char, kMagic.size()> start{};
  return file.read_at(start, 0) && std::string_view(start) == kMagic;
}

// What the job has written once it may well write again, and a mapping would never see that.
bool may_hand_out(const InodeState& inode) {
  return inode.content.size() >= bypass::kSmallestFile && inode.shows_only_base() && !inode.is_database &&
         !inode.writing && inode.entry.content_seq() == 0 && inode.entry.writers().empty();
}

}  // namespace

bool WholeFiles::Found::stands_for(const InodeState& inode) const {
  return inode.version == version && may_hand_out(inode);
}

std::optional<WholeFiles::Found> WholeFiles::find(Inode& inode) {
  auto locked = inode.state.lock();
  if (!may_hand_out(*locked)) return std::nullopt;
  const SourceKey key = base_key(locked->entry);
  const uint64_t size = locked->content.size();
  const uint64_t version = locked->version;
  // Only once, since even this small read slows the disk's read-ahead.
  const bool is_inspected = locked->inspected_version == version;
  locked.unlock();
  auto file = index_.hand_out(key, size);
  if (struct stat status{};
      !file || ::fstat(file->get(), &status) != 0 || std::cmp_not_equal(status.st_size, size))
    return std::nullopt;
  const bool is_database = !is_inspected && is_sqlite(*file);
  locked.relock();
  locked->inspected_version = version;
  locked->is_database = locked->is_database || is_database;
  file = keep_open(std::move(file));
  return file ? std::optional(Found{std::move(file), version}) : std::nullopt;
}

bool WholeFiles::may_hold(const Inode& inode) const {
  const auto locked = inode.state.lock();
  return !locked->bypasses.empty() || *held_ + locked->content.size() <= most_held_;
}

std::shared_ptr<const void> WholeFiles::hold(std::shared_ptr<const UniqueFd> file, uint64_t size) {
  *held_ += size;
  return {this, [file = std::move(file), held = held_, size](const void*) { *held -= size; }};
}

Result<bypass::Exchange> WholeFiles::grant(Handle& handle, uint64_t socket) {
  Inode& inode = *handle.inode;
  const auto whole = counters_.memory() && may_hold(inode) ? find(inode) : std::nullopt;
  if (!whole) return fail(EAGAIN);
  LET(auto fresh, BypassGrant::of(*whole->file, random_number()));
  auto locked = inode.state.lock();
  if (handle.released || !whole->stands_for(*locked)) return fail(EAGAIN);
  auto pin = locked->bypasses.empty() ? hold(whole->file, locked->content.size())
                                      : locked->bypasses.begin()->second.pin;
  // Processes that share a descriptor share its grant, and so the disk's read-ahead.
  const BypassGrant& grant =
      *locked->bypasses.try_emplace(handle.id, std::move(fresh), std::move(pin)).first->second.grant;
  TRY(grant.send(socket, counters_.memory()));
  locked->served = true;
  const bypass::Exchange granted{socket, grant.mark(), locked->content.size()};
  const SourceKey key = base_key(locked->entry);
  const bool is_counted = !handle.counts_reads;
  locked.unlock();
  if (!is_counted) index_.note_open(key, granted.size);
  return granted;
}

}  // namespace cistern::fs
