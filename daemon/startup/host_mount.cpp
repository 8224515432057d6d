#include "daemon/startup/host_mount.hpp"

#include <fcntl.h>
#include <mntent.h>
#include <sys/stat.h>

#include <sys/vfs.h>
#include <array>
#include <climits>

#include "fs/fuse/session/device.hpp"
#include "transport/base/path.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::daemon {
namespace filesystem = std::filesystem;
void clear_dead_mount(const filesystem::path& mount_point) {
  const std::unique_ptr<FILE, int (*)(FILE*)> table(::setmntent("/proc/self/mounts", "re"), ::endmntent);
  std::array<char, size_t{4} * PATH_MAX> text{};
  bool is_ours = false;
  for (mntent mounted{};
       table && ::getmntent_r(table.get(), &mounted, text.data(), text.size()) != nullptr;) {
    if (mount_point == mounted.mnt_dir) is_ours = std::string_view(mounted.mnt_type) == "fuse.cistern";
  }
  // Unlike `stat`, the kernel never answers this by itself.
  struct statfs space{};
  if (is_ours && ::statfs(mount_point.c_str(), &space) != 0 && (errno == ENOTCONN || errno == ECONNABORTED))
    std::ignore = unmount_device(mount_point, true);
}

Result<> check_mount_point(const filesystem::path& mount_point, const filesystem::path& backing,
                           bool may_cover) {
  const std::string name = printable(mount_point.native());
  if (is_within(mount_point, backing)) {
    return fail(EINVAL,
                "the mount point {} is inside the backing directory; choose one outside it, such as under "
                "$TMPDIR, or use `cistern run --in-place`",
                name);
  }

  struct stat own{};
  struct stat parent{};
  if (::stat(mount_point.c_str(), &own) != 0) {
    if (errno == ENOENT) return {};
    if (errno == ENOTCONN)
      return fail(EBUSY, "the mount point {0} is busy with a dead mount; run `fusermount3 -u {0}`", name);
    return fail(errno, "can't use the mount point {}: {}; choose a directory of your own", name,
                describe_errno(errno));
  }
  if (!S_ISDIR(own.st_mode))
    return fail(ENOTDIR, "the mount point {} is not a directory; choose an empty one", name);
  if (::stat(mount_point.parent_path().c_str(), &parent) == 0 && parent.st_dev != own.st_dev) {
    if (may_cover) return {};
    return fail(EADDRINUSE,
                "the mount point {} is busy: something is mounted there; unmount it, or choose another",
                name);
  }
  std::error_code error;
  if (!filesystem::is_empty(mount_point, error) && !error) {
    return fail(
        EBUSY,
        "the mount point {} is busy: it holds files, which the mount would hide; choose an empty directory",
        name);
  }
  return {};
}

Result<> make_mount_point(const filesystem::path& mount_point) {
  filesystem::path made;
  for (const filesystem::path& name : mount_point) {
    made /= name;
    // The daemon has no umask.
    if (::mkdir(made.c_str(), 0755) == 0 || errno == EEXIST) continue;
    const int error = errno;
    if (::access(made.c_str(), F_OK) == 0) continue;
    return fail(error, "can't make the mount point {}: {}; choose a directory of your own",
                printable(mount_point.native()), describe_errno(error));
  }
  return {};
}

Result<UniqueFd> HostMount::attach() {
  if (is_mounted_) return std::move(device_);
  TRY(make_mount_point(mount_point_));
  auto device = mount_device(std::move(device_), mount_point_, options_);
  if (device) return device;
  if (device.error().text().contains("user_allow_other"))
    return fail(
        EPERM,
        "--allow-other needs the line user_allow_other in /etc/fuse.conf; ask an admin, or leave it out");
  return fail(
      EPERM,
      "can't mount on {} ({}); check that it is yours to write, and that fusermount3 or fusermount is "
      "installed setuid; `cistern run --in-place` needs neither",
      printable(mount_point_.native()), device.error().text());
}

}  // namespace cistern::daemon
