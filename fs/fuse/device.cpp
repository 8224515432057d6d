#include "fs/fuse/device.hpp"

#include <fcntl.h>
#include <spawn.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/socket.h>
#include <sys/wait.h>

#include <array>
#include <cstring>
#include <vector>

namespace cistern {
namespace {

constexpr int kHelperSocket = 3;

std::string escape_option(const std::string& value) {
  std::string escaped;
  for (const char letter : value)
    escaped += letter == ',' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return escaped;
}

// Fails with the helper's own words.
Result<> run_helper(const char* program, std::vector<const char*> arguments, const Descriptor& socket) {
  const Descriptor output(::memfd_create("helper", MFD_CLOEXEC));
  posix_spawn_file_actions_t actions{};
  ::posix_spawn_file_actions_init(&actions);
  ::posix_spawn_file_actions_adddup2(&actions, output.get(), STDERR_FILENO);
  if (socket) ::posix_spawn_file_actions_adddup2(&actions, socket.get(), kHelperSocket);
  std::string variable = fmt::format("_FUSE_COMMFD={}", kHelperSocket);
  std::vector<char*> environment{variable.data()};
  for (char** other = environ; *other != nullptr; ++other) environment.push_back(*other);
  environment.push_back(nullptr);
  arguments.insert(arguments.begin(), program);
  arguments.push_back(nullptr);
  pid_t helper = 0;
  const int error = ::posix_spawnp(&helper, program, &actions, nullptr, const_cast<char**>(arguments.data()),
                                   environment.data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail(ENOENT, "can't run fusermount3 or fusermount: {}", describe_errno(error));
  int status = 0;
  while (::waitpid(helper, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return {};
  std::array<char, 512> words{};
  std::ignore = output.read_at(std::span(words).first(words.size() - 1), 0);
  return fail(EBUSY, "{}", printable({words.data(), std::strcspn(words.data(), "\n")}));
}

// One that is not setuid may come first on the path.
Result<> run_any_helper(const std::vector<const char*>& arguments, const Descriptor& socket = {}) {
  auto newer = run_helper("fusermount3", arguments, socket);
  if (newer) return newer;
  auto older = run_helper("fusermount", arguments, socket);
  return older || failed_with(newer, ENOENT) ? older : newer;
}

Result<Descriptor> receive_descriptor(const Descriptor& socket) {
  char byte = 0;
  iovec data{&byte, 1};
  alignas(cmsghdr) std::array<char, CMSG_SPACE(sizeof(int))> control{};
  msghdr message{
      .msg_iov = &data, .msg_iovlen = 1, .msg_control = control.data(), .msg_controllen = control.size()};
  if (::recvmsg(socket.get(), &message, MSG_CMSG_CLOEXEC | MSG_DONTWAIT) <= 0 ||
      message.msg_controllen < CMSG_LEN(sizeof(int))) {
    return fail(EIO, "the mount helper handed over no descriptor");
  }
  int received = -1;
  std::memcpy(&received, &control[CMSG_LEN(0)], sizeof received);
  return Descriptor(received);
}

}  // namespace

// Not auto_unmount, after which checkpoints would land unnoticed in the bare directory.
Result<Descriptor> mount_device(const std::filesystem::path& mount_point, const DeviceOptions& options) {
  const std::string common = fmt::format("max_read={}{}", options.largest_read,
                                         options.allow_other ? ",allow_other,default_permissions" : "");
  Descriptor device(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  if (!device) return fail_errno("/dev/fuse");
  const std::string own = fmt::format("fd={},rootmode=40000,user_id={},group_id={},{}", device.get(),
                                      ::getuid(), ::getgid(), common);
  const unsigned flags = MS_NOSUID | MS_NODEV | (options.read_only ? MS_RDONLY : 0);
  if (::mount(options.source.c_str(), mount_point.c_str(), "fuse.cistern", flags, own.c_str()) == 0)
    return device;
  if (errno != EPERM) return fail(errno);

  std::array<int, 2> ends{};
  if (::socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends.data()) != 0) return fail(errno);
  const Descriptor ours(ends[0]);
  const Descriptor theirs(ends[1]);
  const std::string asked =
      fmt::format("{},nosuid,nodev,subtype=cistern,fsname={},{}", options.read_only ? "ro" : "rw",
                  escape_option(options.source), common);
  TRY(run_any_helper({"-o", asked.c_str(), "--", mount_point.c_str()}, theirs));
  return receive_descriptor(ours);
}

Result<> unmount_device(const std::filesystem::path& mount_point, bool detach) {
  if (::umount2(mount_point.c_str(), UMOUNT_NOFOLLOW | (detach ? MNT_DETACH : 0)) == 0) return {};
  if (errno != EPERM) return fail(errno);
  return run_any_helper({detach ? "-uz" : "-u", "--", mount_point.c_str()});
}

}  // namespace cistern
