#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <array>
#include <atomic>

#include "fs/backing/handle.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::fs {
namespace {

constexpr unsigned kNoReplace = 1;
// STATX_ATTR_MOUNT_ROOT, from Linux 5.8.
constexpr uint64_t kMountRoot = 0x2000;

// Device numbers differ between nodes, so a file system is known by the name at which the tree enters it.
struct FileSystem {
  uint64_t device = 0;
  // 0 for that of the backing directory.
  uint64_t id = 0;
};

// What all handles below one backing directory share.
struct TreeFacts {
  std::optional<uint64_t> device;
  std::atomic<IdentityRule> rule;
};

FileTime time_of(const statx_timestamp& time) { return to_file_time(time.tv_sec, time.tv_nsec); }

uint64_t identity_of(const struct statx& status, FileSystem file_system, IdentityRule rule) {
  const uint64_t birth =
      rule.birth_times && (status.stx_mask & STATX_BTIME) != 0 ? time_of(status.stx_btime) : 0;
  return rule.file_systems && file_system.id != 0 ? stable_hash({status.stx_ino, birth, file_system.id})
                                                  : stable_hash({status.stx_ino, birth});
}

Entry to_entry(const struct statx& status, uint64_t identity) {
  Entry entry;
  entry.set_mode(status.stx_mode);
  entry.set_uid(status.stx_uid);
  entry.set_gid(status.stx_gid);
  entry.set_links(status.stx_nlink);
  entry.set_atime(time_of(status.stx_atime));
  entry.set_mtime(time_of(status.stx_mtime));
  entry.set_ctime(time_of(status.stx_ctime));
  entry.set_device(makedev(status.stx_rdev_major, status.stx_rdev_minor));
  entry.mutable_content()->set_size(status.stx_size);
  entry.mutable_content()->set_kept(status.stx_size);
  entry.set_allocated(status.stx_blocks * 512);
  if ((status.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)) != 0)
    entry.set_granted(R_OK | X_OK);
  entry.mutable_base()->set_identity(identity);
  entry.mutable_base()->set_size(status.stx_size);
  entry.mutable_base()->set_mtime(entry.mtime());
  entry.mutable_base()->set_ctime(entry.ctime());
  return entry;
}

Result<> check(long status) { return status < 0 ? Result<>(fail(errno)) : Result<>{}; }

// For the calls that fill a buffer, or say that it is too small.
Result<std::string> read_sized(const std::function<ssize_t(char*, size_t)>& call) {
  for (const size_t room : {size_t{1024}, size_t{XATTR_SIZE_MAX}}) {
    std::string value(room, '\0');
    const ssize_t size = call(value.data(), room);
    if (size >= 0) return value.substr(0, size);
    if (errno != ERANGE) break;
  }
  return fail(errno);
}

class PosixHandle final : public BackingHandle {
 public:
  // Above the backing directory, which is the first that it opens.
  PosixHandle() = default;
  PosixHandle(UniqueFd descriptor, const PosixHandle& directory, Name name)
      : descriptor_(std::move(descriptor)),
        tree_(directory.tree_),
        file_system_(directory.file_system_),
        entrance_(directory.entrance_at(name)) {}

  [[nodiscard]] Result<Pointer> open_below(int directory, Name name, int flags, mode_t mode) const {
    UniqueFd descriptor(::openat(directory, name.c_str(), flags | O_CLOEXEC, mode));
    if (!descriptor) return fail(errno);
    auto opened = std::make_unique<PosixHandle>(std::move(descriptor), *this, name);
    if ((flags & O_DIRECTORY) == 0) return opened;
    // These never change, so the store need not be asked.
    struct statx status{};
    TRY(check(
        ::statx(opened->fd(), "", AT_EMPTY_PATH | AT_STATX_DONT_SYNC, STATX_TYPE | STATX_INO, &status)));
    opened->file_system_ = file_system_of(status, opened->entrance_);
    opened->inode_ = status.stx_ino;
    if (!tree_->device) tree_->device = opened->file_system_.device;
    return opened;
  }

  Result<Entry> stat(Name name, bool uncached) const override {
    const int flags =
        AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | (uncached ? AT_STATX_FORCE_SYNC : 0);
    struct statx status{};
    TRY(check(::statx(fd(), name.c_str(), flags, STATX_BASIC_STATS | STATX_BTIME, &status)));
    const FileSystem file_system = file_system_of(status, name.empty() ? entrance_ : entrance_at(name));
    Entry entry = to_entry(status, identity_of(status, file_system, tree_->rule));
    if (S_ISLNK(entry.mode())) {
      std::array<char, PATH_MAX> target{};
      const ssize_t length = ::readlinkat(fd(), name.c_str(), target.data(), target.size());
      TRY(check(length));
      entry.set_target(std::string(target.data(), length));
    }
    return entry;
  }

  Result<struct statvfs> space() const override {
    struct statvfs status{};
    TRY(check(::fstatvfs(fd(), &status)));
    return status;
  }

  uint64_t device() const override {
    struct stat status{};
    return ::fstat(fd(), &status) == 0 ? status.st_dev : 0;
  }

  bool has_birth_time() const override {
    struct statx status{};
    return ::statx(fd(), "", AT_EMPTY_PATH, STATX_BASIC_STATS | STATX_BTIME, &status) == 0 &&
           (status.stx_mask & STATX_BTIME) != 0;
  }
  void set_identity_rule(IdentityRule rule) override { tree_->rule = rule; }

  Result<> sync() const override { return check(::fsync(fd())); }
  Result<> close() override { return check(::close(descriptor_.release())); }

  Result<size_t> read(std::span<char> buffer, uint64_t offset) const override {
    return descriptor_.read_at(buffer, offset);
  }
  Result<> write(std::span<const char> data, uint64_t offset) const override {
    return descriptor_.write_at(data, offset);
  }
  Result<> truncate(uint64_t size) const override {
    return check(::ftruncate(fd(), static_cast<off_t>(size)));
  }

  Result<> punch(uint64_t from, uint64_t to) const override {
    return check(::fallocate(fd(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE, static_cast<off_t>(from),
                             static_cast<off_t>(to - from)));
  }

  Result<uint64_t> seek(uint64_t offset, bool data) const override {
    const off_t found = ::lseek(fd(), static_cast<off_t>(offset), data ? SEEK_DATA : SEEK_HOLE);
    TRY(check(found));
    return found;
  }

  // O_NONBLOCK, in case the name has become a pipe.
  Result<Pointer> open(Name name, int flags, mode_t mode) const override {
    return open_below(fd(), name, flags | O_NOFOLLOW | O_NONBLOCK, mode);
  }

  Result<> list(const TakeNames& take, size_t batch) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(fd()), ::closedir);
    if (!listing) return fail(errno);
    descriptor_.release();
    std::vector<std::string> names;
    for (errno = 0; const dirent* item = ::readdir(listing.get()); errno = 0) {
      const std::string_view name = item->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
      if (names.size() == batch) TRY(take(std::exchange(names, {})));
    }
    if (errno != 0) return fail(errno);
    return take(names);
  }

  // Without flags, for which an older C library would look at the mode bits instead of asking.
  Result<> access(Name name, unsigned rights) const override {
    return check(::faccessat(fd(), name.c_str(), static_cast<int>(rights), 0));
  }

  Result<> make(Name name, const Entry& entry) const override {
    if (is_directory(entry)) return check(::mkdirat(fd(), name.c_str(), entry.mode() & 07777U));
    if (S_ISLNK(entry.mode())) return check(::symlinkat(entry.target().c_str(), fd(), name.c_str()));
    return check(::mknodat(fd(), name.c_str(), entry.mode(), entry.device()));
  }

  Result<> link(Name name, const BackingHandle& to, Name new_name) const override {
    return check(::linkat(fd(), name.c_str(), fd_of(to), new_name.c_str(), 0));
  }

  Result<> rename(Name name, const BackingHandle& to, Name new_name, bool replace) const override {
    if (replace) return check(::renameat(fd(), name.c_str(), fd_of(to), new_name.c_str()));
    return check(::syscall(SYS_renameat2, fd(), name.c_str(), fd_of(to), new_name.c_str(), kNoReplace));
  }

  Result<> remove(Name name, bool directory) const override {
    return check(::unlinkat(fd(), name.c_str(), directory ? AT_REMOVEDIR : 0));
  }

  Result<> set_owner(Name name, std::optional<uid_t> user, std::optional<gid_t> group) const override {
    return check(
        ::fchownat(fd(), name.c_str(), user.value_or(-1U), group.value_or(-1U), AT_SYMLINK_NOFOLLOW));
  }

  // Not every C library can be told not to follow a link here.
  Result<> set_mode(Name name, mode_t mode) const override {
    LET(const Entry found, stat(name, false));
    if (S_ISLNK(found.mode())) return fail(ELOOP);
    return check(::fchmodat(fd(), name.c_str(), mode & 07777U, 0));
  }

  Result<> set_times(Name name, std::optional<FileTime> atime, std::optional<FileTime> mtime) const override {
    const auto given = [](std::optional<FileTime> time) {
      return time ? to_timespec(*time) : timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT};
    };
    const std::array times{given(atime), given(mtime)};
    return check(
        ::utimensat(fd(), name.c_str(), atime || mtime ? times.data() : nullptr, AT_SYMLINK_NOFOLLOW));
  }

  Result<std::string> list_xattrs(Name name) const override {
    const auto call = name.empty() ? ::listxattr : ::llistxattr;
    return read_sized(
        [&, path = path_of(name)](char* into, size_t room) { return call(path.c_str(), into, room); });
  }

  Result<std::string> get_xattr(Name name, Name key) const override {
    const auto call = name.empty() ? ::getxattr : ::lgetxattr;
    return read_sized([&, path = path_of(name)](char* into, size_t room) {
      return call(path.c_str(), key.c_str(), into, room);
    });
  }

  Result<> set_xattr(Name name, Name key, const std::optional<std::string>& value) const override {
    const std::string path = path_of(name);
    return check(value ? ::lsetxattr(path.c_str(), key.c_str(), value->data(), value->size(), 0)
                       : ::lremovexattr(path.c_str(), key.c_str()));
  }

 private:
  [[nodiscard]] int fd() const { return descriptor_.get(); }
  static int fd_of(const BackingHandle& other) { return static_cast<const PosixHandle&>(other).fd(); }

  // Before Linux 6.13 no call for extended attributes takes a directory's descriptor.
  [[nodiscard]] std::string path_of(Name name) const {
    return fmt::format("/proc/self/fd/{}{}{}", fd(), name.empty() ? "" : "/", name);
  }

  [[nodiscard]] uint64_t entrance_at(Name name) const {
    return stable_hash({file_system_.id, inode_}, name) | 1U;
  }

  // Of this object, or of one in it. On overlayfs a mere file has the device of its layer. That counts only
  // for an image, since elsewhere a rename would change the identity.
  [[nodiscard]] FileSystem file_system_of(const struct statx& status, uint64_t entrance) const {
    const uint64_t device = makedev(status.stx_dev_major, status.stx_dev_minor);
    if (device == tree_->device.value_or(device)) return {device, 0};
    const bool is_in_image = (status.stx_mask & STATX_BTIME) == 0 && status.stx_ctime.tv_nsec == 0;
    const bool may_be_top =
        S_ISDIR(status.stx_mode) || (status.stx_attributes & kMountRoot) != 0 || is_in_image;
    return device != file_system_.device && may_be_top ? FileSystem{device, entrance} : file_system_;
  }

  UniqueFd descriptor_;
  std::shared_ptr<TreeFacts> tree_ = std::make_shared<TreeFacts>();
  // A directory's own; else that of the directory in which it was opened.
  FileSystem file_system_;
  uint64_t inode_ = 0;
  // The id of a file system that begins with it.
  uint64_t entrance_ = 0;
};

}  // namespace

Result<BackingHandle::Pointer> open_handle(const std::filesystem::path& path, int flags) {
  return PosixHandle().open_below(AT_FDCWD, path, flags, 0);
}

}  // namespace cistern::fs
