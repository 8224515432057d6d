#include "fs/vfs/permissions.hpp"

#include <unistd.h>

#include <algorithm>

namespace cistern {

User User::of_process() {
  std::vector<gid_t> groups(std::max(::getgroups(0, nullptr), 0));
  groups.resize(std::max(::getgroups(static_cast<int>(groups.size()), groups.data()), 0));
  groups.insert(groups.begin(), ::getegid());
  return {::geteuid(), std::move(groups)};
}

Result<> User::may_access(const Entry& entry, unsigned wanted) const {
  const unsigned mode = entry.mode();
  unsigned granted = uid_ == entry.uid() ? mode >> 6U : mode >> 3U | mode;
  if (uid_ == 0) granted = is_directory(entry) || (mode & 0111U) != 0 ? 7 : 6;
  if ((wanted & 7U & ~granted) != 0) return fail(EACCES);
  return {};
}

Result<> User::may_unlink(const Entry& directory, const Entry& entry) const {
  TRY(may_access(directory, W_OK | X_OK));
  if ((directory.mode() & S_ISVTX) != 0 && !owns(directory) && !owns(entry)) return fail(EPERM);
  return {};
}

Result<> User::may_set(const Entry& entry, const Change::SetAttributes& change, bool to_now) const {
  if (uid_ == 0) return {};
  if (change.has_uid() && change.uid() != entry.uid()) return fail(EPERM);
  if (change.has_gid() && change.gid() != entry.gid() && std::ranges::count(groups_, change.gid()) == 0) {
    return fail(EPERM);
  }
  if (owns(entry)) return {};
  if (change.has_mode() || change.has_uid() || change.has_gid() || !to_now) return fail(EPERM);
  return may_access(entry, W_OK);
}

}  // namespace cistern
