#include "daemon/startup/namespace_mount.hpp"

#include <fcntl.h>
#include <sched.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include "daemon/ipc/channel.hpp"
#include "daemon/startup/host_mount.hpp"
#include "fs/fuse/session/descriptor_passing.hpp"

namespace cistern::daemon {
namespace {

Result<> write_setting(const char* path, const std::string& value) {
  const UniqueFd file(::open(path, O_WRONLY | O_CLOEXEC));
  if (!file || ::write(file.get(), value.data(), value.size()) < 0) return fail_errno(path);
  return {};
}

// Returns whether it took a user namespace.
Result<bool> leave_namespaces() {
  if (::unshare(CLONE_NEWNS) == 0) return false;
  const uid_t uid = ::geteuid();
  const gid_t gid = ::getegid();
  if (::unshare(CLONE_NEWUSER | CLONE_NEWNS) != 0) return fail_errno("can't make a user namespace");
  TRY(write_setting("/proc/self/setgroups", "deny"));
  TRY(write_setting("/proc/self/uid_map", fmt::format("{0} {0} 1", uid)));
  TRY(write_setting("/proc/self/gid_map", fmt::format("{0} {0} 1", gid)));
  return true;
}

// In a process of its own. Sends the device, its clone and the namespaces.
Result<> build_view(const UniqueFd& socket, const std::filesystem::path& mount_point, DeviceOptions options) {
  LET(const bool is_user_namespace, leave_namespaces());
  // What an automounter mounts later comes in, and nothing goes out.
  if (::mount(nullptr, "/", nullptr, MS_REC | MS_SLAVE, nullptr) != 0)
    return fail_errno("can't make the mounts private");
  // No other user can get in, and the kernel would check modes against owners that it can't know.
  options.allow_other = options.allow_other && !is_user_namespace;
  // The kernel wants it opened in the namespace of the mount.
  LET(UniqueFd opened, open_device());
  LET(const UniqueFd device, mount_device(std::move(opened), mount_point, options));
  TRY(send_descriptor(socket, device.get()));
  LET(UniqueFd unused, open_device());
  TRY(send_descriptor(socket, clone_device(device.get(), std::move(unused)).get()));
  TRY(send_descriptor(socket, ::open("/proc/self/ns/mnt", O_RDONLY)));
  return is_user_namespace ? send_descriptor(socket, ::open("/proc/self/ns/user", O_RDONLY)) : Result<>{};
}

}  // namespace

Result<std::unique_ptr<NamespaceMount>> NamespaceMount::create(const std::filesystem::path& mount_point,
                                                               const DeviceOptions& options,
                                                               SupervisorLink& supervisor) {
  auto view = std::make_unique<NamespaceMount>(supervisor);
  if (view->device_) return view;
  TRY(make_mount_point(mount_point));
  LET(auto ends, socket_pair(SOCK_STREAM));
  Channel ours{std::move(ends.first)};
  int status = 0;
  {
    Channel theirs{std::move(ends.second)};
    const pid_t builder = ::fork();
    if (builder < 0) return fail_errno("can't start a process");
    if (builder == 0) {
      const auto built = build_view(theirs.socket(), mount_point, options);
      if (!built) std::ignore = theirs.send({{"cause", built.error().text()}});
      ::_exit(built ? 0 : 1);
    }
    while (::waitpid(builder, &status, 0) < 0 && errno == EINTR) continue;
  }
  if (status != 0) {
    return fail(EPERM,
                "can't mount on {} in a namespace of its own ({}); ask an admin to allow user namespaces, or "
                "give a MOUNTPOINT that no other job uses, without --in-place",
                printable(mount_point.native()),
                ours.receive().value_or(Json::object()).value("cause", "its process died"));
  }

  LET(view->device_, receive_descriptor(ours.socket()));
  LET(view->clone_, receive_descriptor(ours.socket()));
  LET(view->mount_namespace_, receive_descriptor(ours.socket()));
  view->user_namespace_ = receive_descriptor(ours.socket()).value_or(UniqueFd());
  supervisor.hand_over(Held::kDeviceClone, view->clone_.get());
  supervisor.hand_over(Held::kMountNamespace, view->mount_namespace_.get());
  supervisor.hand_over(Held::kUserNamespace, view->user_namespace_.get());
  return view;
}

Result<> NamespaceMount::detach(bool /*lazily*/) {
  supervisor_.let_go();
  mount_namespace_ = {};
  return {};
}

std::vector<std::string> NamespaceMount::namespace_paths() const {
  std::vector<std::string> paths;
  for (const UniqueFd* entrance : {&user_namespace_, &mount_namespace_}) {
    if (*entrance) paths.push_back(fmt::format("/proc/{}/fd/{}", ::getpid(), entrance->get()));
  }
  return paths;
}

}  // namespace cistern::daemon
