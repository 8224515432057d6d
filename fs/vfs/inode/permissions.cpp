#include "fs/vfs/inode/permissions.hpp"

#include <unistd.h>

#include <algorithm>

namespace cistern::fs {

User User::of_process() {
  std::vector<gid_t> groups(std::max(::getgroups(0, nullptr), 0));
  groups.resize(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0));
  groups.insert(groups.begin(), ::getegid());
  return {::geteuid(), std::move(groups)};
}

unsigned User::rights(const Entry& entry) const {
  const unsigned mode = entry.mode();
  if (uid_ == 0) return is_directory(entry) || (mode & 0111U) != 0 ? 7 : 6;
  if (uid_ == entry.uid()) return mode >> 6U;
  // With an ACL the group's bits hold its mask, so only the store can tell.
  if (entry.has_granted()) return entry.granted();
  return may_use_group(entry.gid()) ? mode >> 3U : mode;
}

Result<> User::may_access(const Entry& entry, unsigned wanted) const {
  const unsigned granted = rights(entry) & (entry.has_granted() ? entry.granted() : 7);
  if ((wanted & 7U & ~granted) != 0) return fail(EACCES);
  return {};
}

bool User::may_use_group(gid_t group) const { return uid_ == 0 || std::ranges::count(groups_, group) > 0; }

mode_t User::permitted_mode(mode_t mode, gid_t group) const {
  return may_use_group(group) ? mode : mode & ~S_ISGID;
}

Result<> User::may_unlink(const Entry& directory, const Entry& entry) const {
  TRY(may_access(directory, W_OK | X_OK));
  if ((directory.mode() & S_ISVTX) != 0 && !owns(directory) && !owns(entry)) return fail(EPERM);
  return {};
}

Result<> User::may_set(const Entry& entry, const Change::SetAttributes& change, bool to_now) const {
  if (uid_ == 0) return {};
  if (change.has_uid() && change.uid() != entry.uid()) return fail(EPERM);
  if (change.has_gid() && change.gid() != entry.gid() && !may_use_group(change.gid())) {
    return fail(EPERM);
  }
  if (owns(entry)) return {};
  // The kernel takes the set-ID bits off a file that is written.
  const bool loses_set_id =
      change.mode() != entry.mode() && (change.mode() | (entry.mode() & (S_ISUID | S_ISGID))) == entry.mode();
  const bool sets_times = (change.has_atime() || change.has_mtime()) && !to_now;
  if ((change.has_mode() && !loses_set_id) || change.has_uid() || change.has_gid() || sets_times)
    return fail(EPERM);
  return may_access(entry, W_OK);
}

}  // namespace cistern::fs
