#include "daemon/host/identity.hpp"

#include <grp.h>
#include <pwd.h>
#include <sys/prctl.h>
#include <sys/stat.h>

#include "daemon/host/control_endpoint.hpp"
#include "daemon/text/words.hpp"

namespace cistern::daemon {

Result<bool> become_user(const std::string& name, bool to_mount) {
  const passwd* found = ::getpwnam(name.c_str());
  if (const auto number = to_number(name); found == nullptr && number && *number < UINT32_MAX)
    found = ::getpwuid(*number);
  if (found == nullptr)
    return fail(ENOENT, "--user: there is no user {}; give a name that `id` knows", printable(name));
  const uid_t uid = found->pw_uid;
  const gid_t gid = found->pw_gid;
  const std::string login = found->pw_name;
  if (uid == ::geteuid()) return false;
  if (::geteuid() != 0) return fail(EPERM, "--user: only root can act as another user; leave it out");

  ::setenv("HOME", found->pw_dir, 1);
  const std::string folder = fmt::format("{}/cistern-{}", kRootsEndpoint, uid);
  if (to_mount &&
      ((::mkdir(folder.c_str(), 0700) != 0 && errno != EEXIST) || ::lchown(folder.c_str(), uid, gid) != 0))
    return fail_errno("can't make " + folder);
  if (::prctl(PR_SET_KEEPCAPS, to_mount ? 1 : 0) != 0 || ::initgroups(login.c_str(), gid) != 0 ||
      ::setresgid(gid, gid, gid) != 0 || ::setresuid(uid, uid, uid) != 0)
    return fail_errno("can't become " + printable(login));
  return true;
}

}  // namespace cistern::daemon
