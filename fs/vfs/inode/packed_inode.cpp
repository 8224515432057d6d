#include "fs/vfs/inode/packed_inode.hpp"

#include <cstring>

#include "meta/kv/database.hpp"

namespace cistern::fs {
namespace {

struct PackedState {
  Visits visits;
  uint16_t entry_size;
  uint16_t xattrs_size;
  bool has_xattrs : 1;
  bool is_database : 1;
  bool was_locked : 1;
  bool has_current_pages : 1;
  bool served : 1;
  // Its fingerprint has the entry's own size and times, which are left out.
  bool has_plain_fingerprint : 1;
  bool has_noted_place : 1;
  bool name_outdated;
};

// Applied twice, it changes nothing. An entry's times are often equal or close, and then take few bytes.
void toggle_times(Entry& entry) {
  entry.set_atime(entry.atime() ^ entry.mtime());
  entry.set_ctime(entry.ctime() ^ entry.mtime());
  entry.set_generation(entry.generation() ^ entry.checked());
}

}  // namespace

bool PackedInode::can_keep(const InodeState& inode) {
  return is_file(inode.entry) && !inode.entry.linked() && inode.handles == 0 && !inode.superseded &&
         (!inode.writing || inode.writing->is_at_rest());
}

PackedInode PackedInode::placeholder(Entry entry, const InodeNote& noted) {
  return *of(InodeState(std::move(entry)), noted);
}

std::optional<PackedInode> PackedInode::of(const InodeState& inode, const InodeNote& noted) {
  Entry entry = inode.entry;
  *entry.mutable_content() = inode.content.to_stored();
  const Fingerprint& base = entry.base();
  const bool has_plain_fingerprint = entry.has_base() && base.size() == entry.content().size() &&
                                     base.mtime() == entry.mtime() && base.ctime() == entry.ctime();
  if (has_plain_fingerprint) {
    entry.mutable_base()->clear_size();
    entry.mutable_base()->clear_mtime();
    entry.mutable_base()->clear_ctime();
  }
  const bool has_noted_place = entry.parent() == noted.parent() && entry.name() == noted.name();
  if (has_noted_place) move_to(entry, {});
  entry.clear_id();
  toggle_times(entry);
  const std::string row = entry.SerializeAsString();
  const std::string xattrs = inode.stored_xattrs ? inode.stored_xattrs->SerializeAsString() : "";
  if (std::max(row.size(), xattrs.size()) > UINT16_MAX) return std::nullopt;
  const PackedState state{.visits = inode.visits,
                          .entry_size = static_cast<uint16_t>(row.size()),
                          .xattrs_size = static_cast<uint16_t>(xattrs.size()),
                          .has_xattrs = inode.stored_xattrs != nullptr,
                          .is_database = inode.is_database,
                          .was_locked = inode.was_locked,
                          .has_current_pages = inode.pages_version == inode.version,
                          .served = inode.served,
                          .has_plain_fingerprint = has_plain_fingerprint,
                          .has_noted_place = has_noted_place,
                          .name_outdated = inode.name_outdated};
  PackedInode packed;
  packed.bytes_ = std::make_unique_for_overwrite<char[]>(sizeof state + row.size() + xattrs.size());
  std::memcpy(packed.bytes_.get(), &state, sizeof state);
  std::ranges::copy(xattrs, std::ranges::copy(row, packed.bytes_.get() + sizeof state).out);
  return packed;
}

void PackedInode::outdate_name() {
  constexpr bool kOutdated = true;
  std::memcpy(bytes_.get() + offsetof(PackedState, name_outdated), &kOutdated, sizeof kOutdated);
}

InodePtr PackedInode::wake(FuseIno ino, FileId id, const InodeNote& noted) const {
  PackedState state{};
  std::memcpy(&state, bytes_.get(), sizeof state);
  const char* const row = bytes_.get() + sizeof state;
  auto entry = parse_row<Entry>({row, state.entry_size});
  entry.set_id(raw(id));
  if (state.has_noted_place) move_to(entry, {FileId{noted.parent()}, noted.name()});
  toggle_times(entry);
  if (state.has_plain_fingerprint) {
    entry.mutable_base()->set_size(entry.content().size());
    entry.mutable_base()->set_mtime(entry.mtime());
    entry.mutable_base()->set_ctime(entry.ctime());
  }
  auto inode = std::make_shared<Inode>(ino, std::move(entry));
  const auto locked = inode->state.lock();
  if (state.has_xattrs)
    locked->stored_xattrs =
        std::make_unique<Entry>(parse_row<Entry>({row + state.entry_size, state.xattrs_size}));
  locked->is_database = state.is_database;
  locked->was_locked = state.was_locked;
  locked->visits = state.visits;
  locked->version = state.has_current_pages ? locked->pages_version : locked->pages_version + 1;
  locked->served = state.served;
  locked->name_outdated = state.name_outdated;
  return inode;
}

}  // namespace cistern::fs
