#include "fs/vfs/inode/inode.hpp"

#include <set>

namespace cistern::fs {

namespace {

// After a change of members, a directory's new home knows nothing of earlier generations.
bool changed_outside(const Entry& newer, const Entry& older) {
  return is_file(older) && (newer.generation() != older.generation() ||
                            (newer.seq() == 0 && !same_version(newer.base(), older.base())));
}

}  // namespace

uint32_t stamp_of(const Entry& file) {
  const Fingerprint& base = file.base();
  return stable_hash({base.identity(), base.size(), static_cast<uint64_t>(base.mtime())});
}

InodeState::InodeState(Entry first) : entry(std::move(first)), content(entry.content()) {
  entry.clear_content();
}

bool InodeState::must_ignore(const Entry& newer) const {
  if (is_placeholder())
    return is_open() && is_file(newer) && newer.seq() == 0 && stamp_of(newer) != entry.base().identity();
  if (!is_newer(newer, entry)) return false;
  // The kernel keeps a link's target for the life of the inode.
  if (newer.target() != entry.target()) return true;
  if (may_be_open && served && newer.content_seq() != entry.content_seq()) return true;
  if (!changed_outside(newer, entry) || !is_open()) return false;
  const bool written = writing && writing->writers > 0;
  // It may only be suspected of a change. Writers and holders of locks must go on seeing each other.
  if (same_version(newer.base(), entry.base()) && (written || was_locked)) return false;
  // A log carries on behind what someone else has added to it.
  if (written && writing->session.appends() && newer.base().identity() == entry.base().identity())
    return false;
  return served || written;
}

void InodeState::absorb(const Entry& newer) {
  if (!is_newer(newer, entry) && entry.mode() != 0) return;
  const bool was_placeholder = is_placeholder();
  const bool outside = changed_outside(newer, entry);
  const bool new_content = outside || newer.content_seq() != entry.content_seq() || entry.mode() == 0;
  const bool rebased = newer.base().serial() != entry.base().serial();
  if (outside) served = false;
  if (was_placeholder) served = is_open();
  if (newer.ctime() != entry.ctime()) stored_xattrs.reset();
  const DentryKey place = dentry_of(entry.linked() && newer.linked() ? entry : newer);
  entry = newer;
  entry.clear_content();
  move_to(entry, place);
  if (!new_content && !rebased) return;
  if (new_content) ++version;
  // The kernel still reads the file that the earlier daemon gave it.
  if (passthrough && was_placeholder && newer.content_seq() == 0) passthrough->version = version;
  bypasses.clear();
  content = Layout(newer.content());
  lay_dirty_over_content();
}

void InodeState::lay_dirty_over_content() {
  // Committed writes are in neither until their record comes back.
  if (writing && writing->committing) return;
  with_dirty.reset();
  if (!writing || !writing->dirty.has_changes()) return;
  with_dirty = content;
  writing->dirty.lay_over(*with_dirty);
}

void InodeState::pin_local_blobs(Buffer& buffer) {
  std::vector<std::shared_ptr<BlobPin>> held;
  std::set<BlobId> seen;
  for (const Extent& extent : view().extents()) {
    if (extent.holder != buffer.rank() || !seen.insert(extent.blob).second) continue;
    if (auto pin = buffer.pin(extent.blob)) held.push_back(std::move(pin));
  }
  pins = std::move(held);
}

}  // namespace cistern::fs
