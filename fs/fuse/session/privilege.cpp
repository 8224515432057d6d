#include "fs/fuse/session/privilege.hpp"

#include <linux/capability.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <array>

namespace cistern::fs {
namespace {

constexpr uint32_t kAdmin = 1U << CAP_SYS_ADMIN;
bool has_kept_it = false;

bool set_capabilities(uint32_t effective) {
  __user_cap_header_struct header{_LINUX_CAPABILITY_VERSION_3, 0};
  std::array<__user_cap_data_struct, 2> sets{{{.effective = effective, .permitted = kAdmin}}};
  return ::syscall(SYS_capset, &header, sets.data()) == 0;
}

}  // namespace

Result<> keep_only_mount_privilege() {
  has_kept_it = set_capabilities(0);
  if (!has_kept_it) return fail_errno("can't keep CAP_SYS_ADMIN");
  return {};
}

MountPrivilege::MountPrivilege() : borrowed_(has_kept_it && set_capabilities(kAdmin)) {}

MountPrivilege::~MountPrivilege() {
  const int error = errno;
  if (borrowed_ && !set_capabilities(0)) std::abort();
  errno = error;
}

}  // namespace cistern::fs
