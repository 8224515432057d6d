#include <dirent.h>
#include <fcntl.h>
#include <linux/limits.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>
#include <sys/xattr.h>

#include <array>
#include <atomic>

#include "fs/backing/handle.hpp"
#include "transport/runtime/descriptor.hpp"

namespace cistern {
namespace {

constexpr unsigned kNoReplace = 1;
constexpr size_t kListingBatch = 256;

FileTime time_of(const statx_timestamp& time) { return to_file_time(time.tv_sec, time.tv_nsec); }

Entry to_entry(const struct statx& status, bool uses_birth_time) {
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
  // Not st_dev, which differs between nodes.
  const uint64_t birth =
      uses_birth_time && (status.stx_mask & STATX_BTIME) != 0 ? time_of(status.stx_btime) : 0;
  entry.mutable_base()->set_identity(stable_hash({status.stx_ino, birth}));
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
  using SharedFlag = std::shared_ptr<std::atomic<bool>>;

  PosixHandle(Descriptor descriptor, SharedFlag uses_birth_times)
      : descriptor_(std::move(descriptor)), uses_birth_times_(std::move(uses_birth_times)) {}

  static Result<Pointer> open_at(int directory, const char* name, int flags, mode_t mode,
                                 const SharedFlag& uses_birth_times) {
    Descriptor opened(::openat(directory, name, flags | O_CLOEXEC, mode));
    if (!opened) return fail(errno);
    return std::make_unique<PosixHandle>(std::move(opened), uses_birth_times);
  }

  Result<Entry> stat(Name name, bool uncached) const override {
    const int flags =
        AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | (uncached ? AT_STATX_FORCE_SYNC : 0);
    struct statx status{};
    TRY(check(::statx(fd(), name.c_str(), flags, STATX_BASIC_STATS | STATX_BTIME, &status)));
    Entry entry = to_entry(status, *uses_birth_times_);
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
  void ignore_birth_times() override { *uses_birth_times_ = false; }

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
    return open_at(fd(), name.c_str(), flags | O_NOFOLLOW | O_NONBLOCK, mode, uses_birth_times_);
  }

  Result<> list(const TakeNames& take) override {
    const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(fd()), ::closedir);
    if (!listing) return fail(errno);
    descriptor_.release();
    std::vector<std::string> names;
    for (errno = 0; const dirent* item = ::readdir(listing.get()); errno = 0) {
      const std::string_view name = item->d_name;
      if (name != "." && name != "..") names.emplace_back(name);
      if (names.size() == kListingBatch) TRY(take(std::exchange(names, {})));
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

  Descriptor descriptor_;
  SharedFlag uses_birth_times_;
};

}  // namespace

Result<BackingHandle::Pointer> open_handle(const std::filesystem::path& path, int flags) {
  return PosixHandle::open_at(AT_FDCWD, path.c_str(), flags, 0, std::make_shared<std::atomic<bool>>(true));
}

}  // namespace cistern
