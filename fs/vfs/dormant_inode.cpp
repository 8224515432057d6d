#include "fs/vfs/dormant_inode.hpp"

#include <cstring>

#include "meta/journal/database.hpp"

namespace cistern {
namespace {

struct DormantState {
  Visits visits;
  uint32_t entry_size;
  uint32_t xattrs_size;
  bool has_xattrs;
  bool is_database;
  bool was_locked;
  bool has_current_pages;
  bool served;
  bool name_outdated;
};

}  // namespace

std::optional<DormantInode> DormantInode::of(const Inode& inode) {
  if (!is_file(inode.entry) || inode.entry.linked() || inode.handles > 0 || inode.superseded || inode.writing)
    return std::nullopt;
  Entry entry = inode.entry;
  *entry.mutable_content() = inode.content.store();
  const std::string row = entry.SerializeAsString();
  const std::string xattrs = inode.stored_xattrs ? inode.stored_xattrs->SerializeAsString() : "";
  const DormantState state{.visits = inode.visits,
                           .entry_size = static_cast<uint32_t>(row.size()),
                           .xattrs_size = static_cast<uint32_t>(xattrs.size()),
                           .has_xattrs = inode.stored_xattrs != nullptr,
                           .is_database = inode.is_database,
                           .was_locked = inode.was_locked,
                           .has_current_pages = inode.pages_version == inode.version,
                           .served = inode.served,
                           .name_outdated = inode.name_outdated};
  DormantInode dormant;
  dormant.bytes_ = std::make_unique_for_overwrite<char[]>(sizeof state + row.size() + xattrs.size());
  std::memcpy(dormant.bytes_.get(), &state, sizeof state);
  std::ranges::copy(xattrs, std::ranges::copy(row, dormant.bytes_.get() + sizeof state).out);
  return dormant;
}

void DormantInode::outdate_name() {
  constexpr bool kOutdated = true;
  std::memcpy(bytes_.get() + offsetof(DormantState, name_outdated), &kOutdated, sizeof kOutdated);
}

InodePtr DormantInode::wake(NodeId node) const {
  DormantState state{};
  std::memcpy(&state, bytes_.get(), sizeof state);
  const char* const row = bytes_.get() + sizeof state;
  auto inode = std::make_shared<Inode>(node, parse_row<Entry>({row, state.entry_size}));
  if (state.has_xattrs)
    inode->stored_xattrs =
        std::make_unique<Entry>(parse_row<Entry>({row + state.entry_size, state.xattrs_size}));
  inode->is_database = state.is_database;
  inode->was_locked = state.was_locked;
  inode->visits = state.visits;
  inode->version = state.has_current_pages ? inode->pages_version : inode->pages_version + 1;
  inode->served = state.served;
  inode->name_outdated = state.name_outdated;
  return inode;
}

}  // namespace cistern
