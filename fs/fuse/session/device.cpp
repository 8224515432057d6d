#include "fs/fuse/session/device.hpp"

#include "fs/fuse/session/descriptor_passing.hpp"
#include "fs/fuse/session/privilege.hpp"

#include <fcntl.h>
#include <linux/fuse.h>
#include <spawn.h>
#include <sys/ioctl.h>
#include <sys/mman.h>
#include <sys/mount.h>
#include <sys/wait.h>

#include <sys/stat.h>
#include <sys/sysmacros.h>
#include <array>
#include <cstring>
#include <fstream>
#include <ranges>
#include <set>
#include <vector>

namespace cistern::fs {
namespace {

constexpr int kHelperSocket = 3;

std::string escape_option(const std::string& value) {
  std::string escaped;
  for (const char letter : value)
    escaped += letter == ',' || letter == '\\' ? std::string{'\\', letter} : std::string{letter};
  return escaped;
}

// Fails with the helper's own words.
Result<> run_helper(const char* program, std::vector<const char*> arguments, const UniqueFd& socket) {
  const UniqueFd output(::memfd_create("helper", MFD_CLOEXEC));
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
  const int error = ::posix_spawn(&helper, program, &actions, nullptr, const_cast<char**>(arguments.data()),
                                  environment.data());
  ::posix_spawn_file_actions_destroy(&actions);
  if (error != 0) return fail(ENOENT, "can't run {}: {}", printable(program), describe_errno(error));
  int status = 0;
  while (::waitpid(helper, &status, 0) < 0 && errno == EINTR) continue;
  if (status == 0) return {};
  std::array<char, 512> words{};
  std::ignore = output.read_at(std::span(words).first(words.size() - 1), 0);
  return fail(EBUSY, "{}", printable({words.data(), std::strcspn(words.data(), "\n")}));
}

// The PATH may have one that is not setuid, such as conda's, in front of the system's.
Result<> run_any_helper(const std::vector<const char*>& arguments, const UniqueFd& socket = {}) {
  const char* const path = std::getenv("PATH");
  const std::string folders = fmt::format("{}:/usr/bin:/bin", path == nullptr ? "" : path);
  Result<> outcome = fail(ENOENT, "can't run fusermount3 or fusermount: neither is installed");
  std::set<std::filesystem::path> tried;
  for (const auto folder : std::views::split(folders, ':')) {
    for (const std::string_view name : {"fusermount3", "fusermount"}) {
      std::error_code error;
      const auto helper = std::filesystem::path(std::string_view(folder)) / name;
      if (!helper.is_absolute() || ::access(helper.c_str(), X_OK) != 0 ||
          !tried.insert(std::filesystem::canonical(helper, error)).second)
        continue;
      const auto ran = run_helper(helper.c_str(), arguments, socket);
      if (ran) return ran;
      const auto modes = std::filesystem::status(helper, error).permissions();
      if (tried.size() == 1 || (modes & std::filesystem::perms::set_uid) != std::filesystem::perms::none)
        outcome = ran;
    }
  }
  return outcome;
}

// It goes on meaning that directory, whatever its user renames meanwhile.
std::string path_through(const UniqueFd& directory) {
  return fmt::format("/proc/self/fd/{}", directory.get());
}

bool is_own_mount(const std::string& path) {
  const UniqueFd opened(::open(path.c_str(), O_PATH | O_NOFOLLOW | O_CLOEXEC));
  std::ifstream facts(fmt::format("/proc/self/fdinfo/{}", opened.get()));
  std::string id;
  while (facts >> id && id != "mnt_id:") continue;
  facts >> id;
  std::ifstream mounts("/proc/self/mountinfo");
  for (std::string line; facts && std::getline(mounts, line);) {
    if (line.starts_with(id + " "))
      return line.contains(" - fuse.cistern ") &&
             line.substr(line.rfind(' ')).contains(fmt::format(",user_id={},", ::getuid()));
  }
  return false;
}

Result<> mount_by_call(const std::filesystem::path& mount_point, const DeviceOptions& options,
                       const std::string& data) {
  const UniqueFd directory(::open(mount_point.c_str(), O_PATH | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC));
  struct stat status{};
  if (!directory || ::fstat(directory.get(), &status) != 0) return fail(errno);
  const MountPrivilege privilege;
  if (privilege.is_borrowed() && status.st_uid != ::getuid()) return fail(EACCES, "it is not the user's own");
  const unsigned flags = MS_NOSUID | MS_NODEV | (options.read_only ? MS_RDONLY : 0);
  if (::mount(options.source.c_str(), path_through(directory).c_str(), "fuse.cistern", flags, data.c_str()) !=
      0)
    return fail(errno);
  return {};
}

Result<> unmount_by_call(const std::filesystem::path& mount_point, bool detach) {
  const UniqueFd parent(::open(mount_point.parent_path().c_str(), O_PATH | O_DIRECTORY | O_CLOEXEC));
  if (!parent) return fail(errno);
  const std::string path = path_through(parent) + "/" + mount_point.filename().native();
  const MountPrivilege privilege;
  if (privilege.is_borrowed() && !is_own_mount(path)) return fail(EINVAL);
  if (::umount2(path.c_str(), UMOUNT_NOFOLLOW | (detach ? MNT_DETACH : 0)) != 0) return fail(errno);
  return {};
}

}  // namespace

Result<UniqueFd> open_device() {
  constexpr unsigned kMiscMajor = 10;
  UniqueFd device(::open("/dev/fuse", O_RDWR | O_CLOEXEC));
  struct stat status{};
  if (device && ::fstat(device.get(), &status) == 0 && major(status.st_rdev) == kMiscMajor) return device;
  return fail(ENODEV,
              "can't use /dev/fuse ({}); ask an admin to load the fuse module and open the device to you, or "
              "pass it into the container",
              device ? "it is not the FUSE device" : describe_errno(errno));
}

UniqueFd clone_device(int device, UniqueFd unused) {
  if (::ioctl(unused.get(), FUSE_DEV_IOC_CLONE, &device) == 0) return unused;
  return UniqueFd(::fcntl(device, F_DUPFD_CLOEXEC, 0));
}

// Not auto_unmount, after which checkpoints would land unnoticed in the bare directory.
Result<UniqueFd> mount_device(UniqueFd device, const std::filesystem::path& mount_point,
                              const DeviceOptions& options) {
  const std::string common = fmt::format("max_read={}{}", options.largest_read,
                                         options.allow_other ? ",allow_other,default_permissions" : "");

  const std::string own = fmt::format("fd={},rootmode=40000,user_id={},group_id={},{}", device.get(),
                                      ::getuid(), ::getgid(), common);
  const auto mounted = mount_by_call(mount_point, options, own);
  if (mounted) return device;
  if (mounted.error().code != EPERM) return Failure(mounted.error());

  LET(const auto ends, socket_pair(SOCK_STREAM));
  const auto& [ours, theirs] = ends;
  const std::string asked =
      fmt::format("{},nosuid,nodev,subtype=cistern,fsname={},{}", options.read_only ? "ro" : "rw",
                  escape_option(options.source), common);
  TRY(run_any_helper({"-o", asked.c_str(), "--", mount_point.c_str()}, theirs));
  return receive_descriptor(ours);
}

Result<> unmount_device(const std::filesystem::path& mount_point, bool detach) {
  if (auto unmounted = unmount_by_call(mount_point, detach); !failed_with(unmounted, EPERM)) return unmounted;
  return run_any_helper({detach ? "-uz" : "-u", "--", mount_point.c_str()});
}

}  // namespace cistern::fs
