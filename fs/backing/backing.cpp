#include "fs/backing/backing.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <array>
#include <climits>

#include "transport/runtime/time.hpp"
#include "transport/secret.hpp"

namespace cistern {
namespace {

constexpr std::string_view kHiddenPrefix = ".cistern-";
constexpr size_t kHiddenDigits = 16;
constexpr unsigned kNoReplace = 1;

Result<> check(long status) {
  if (status < 0) return fail(errno);
  return {};
}

FileTime time_of(const statx_timestamp& time) { return to_file_time(time.tv_sec, time.tv_nsec); }

Entry to_entry(const struct statx& status) {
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
  // Not st_dev, which differs between nodes.
  const uint64_t birth = (status.stx_mask & STATX_BTIME) != 0 ? time_of(status.stx_btime) : 0;
  entry.mutable_base()->set_identity(stable_hash({status.stx_ino, birth}));
  entry.mutable_base()->set_size(status.stx_size);
  entry.mutable_base()->set_mtime(entry.mtime());
  return entry;
}

timespec changed_time(FileTime present, FileTime wanted) {
  return present == wanted ? timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT} : to_timespec(wanted);
}

}  // namespace

std::string hidden_name() { return fmt::format("{}{:0{}x}", kHiddenPrefix, random_number(), kHiddenDigits); }

bool is_reserved(const Place& place) {
  const std::string& name = place.second;
  return (place.first == kRoot && name == ".cistern") ||
         (name.starts_with(kHiddenPrefix) && name.size() == kHiddenPrefix.size() + kHiddenDigits &&
          name.find_first_not_of("0123456789abcdef", kHiddenPrefix.size()) == std::string::npos);
}

bool is_transient(const Error& error) {
  constexpr std::array kTransient{ENOSPC, EDQUOT, EIO,    ESTALE,   ETIMEDOUT,    EINTR,     EAGAIN,
                                  EBUSY,  ENOMEM, EMFILE, ENOTCONN, EHOSTUNREACH, ESHUTDOWN, ENFILE};
  return std::ranges::find(kTransient, error.code) != kTransient.end();
}

Result<Entry> BackingFile::stat(const std::string& name) const {
  struct statx status{};
  TRY(check(::statx(descriptor_.get(), name.c_str(), AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT,
                    STATX_BASIC_STATS | STATX_BTIME, &status)));
  Entry entry = to_entry(status);
  if (S_ISLNK(entry.mode())) {
    std::array<char, PATH_MAX> target{};
    const ssize_t length = ::readlinkat(descriptor_.get(), name.c_str(), target.data(), target.size());
    TRY(check(length));
    entry.set_target(std::string(target.data(), length));
  }
  return entry;
}

Result<size_t> BackingFile::read(std::span<char> buffer, uint64_t offset) const {
  return descriptor_.read_at(buffer, offset);
}

Result<> BackingFile::write(std::span<const char> data, uint64_t offset) const {
  return descriptor_.write_at(data, offset);
}

Result<> BackingFile::truncate(uint64_t size) const {
  return check(::ftruncate(descriptor_.get(), static_cast<off_t>(size)));
}

Result<> BackingFile::sync_and_close() {
  TRY(check(::fsync(descriptor_.get())));
  return check(::close(descriptor_.release()));
}

Result<BackingFile> BackingFile::open(const std::string& name, int flags, mode_t mode) const {
  if (name == ".." || name.contains('/')) return fail(EINVAL);
  // O_NONBLOCK, in case the name has become a pipe.
  const int always = O_NOFOLLOW | O_CLOEXEC | O_NONBLOCK;
  Descriptor opened(::openat(descriptor_.get(), name.c_str(), flags | always, mode));
  if (!opened) return fail(errno);
  return BackingFile(std::move(opened));
}

Result<std::vector<std::string>> BackingFile::names() const {
  LET(BackingFile readable, open(".", O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(readable.descriptor_.get()), ::closedir);
  if (!listing) return fail(errno);
  readable.descriptor_.release();
  std::vector<std::string> found;
  for (errno = 0; const dirent* item = ::readdir(listing.get()); errno = 0) {
    const std::string_view name = item->d_name;
    if (name != "." && name != "..") found.emplace_back(name);
  }
  if (errno != 0) return fail(errno);
  return found;
}

Result<> BackingFile::make_directory(const std::string& name, mode_t mode) const {
  return check(::mkdirat(descriptor_.get(), name.c_str(), mode));
}

Result<> BackingFile::make_symlink(const std::string& name, const std::string& target) const {
  return check(::symlinkat(target.c_str(), descriptor_.get(), name.c_str()));
}

Result<> BackingFile::rename(const std::string& name, const BackingFile& to, const std::string& new_name,
                             bool replace) const {
  if (!replace) {
    auto renamed = check(::syscall(SYS_renameat2, descriptor_.get(), name.c_str(), to.descriptor_.get(),
                                   new_name.c_str(), kNoReplace));
    // Lustre, BeeGFS and NFS refuse the flag, but only once the kernel has found the name free.
    if (!failed_with(renamed, EINVAL) && !failed_with(renamed, ENOSYS)) return renamed;
  }
  return check(::renameat(descriptor_.get(), name.c_str(), to.descriptor_.get(), new_name.c_str()));
}

Result<> BackingFile::remove(const std::string& name, bool directory) const {
  return check(::unlinkat(descriptor_.get(), name.c_str(), directory ? AT_REMOVEDIR : 0));
}

Result<> BackingFile::set_attributes(const std::string& name, const Entry& present,
                                     const Entry& wanted) const {
  Result<> outcome;
  const auto attempt = [&](int status) {
    if (outcome) outcome = check(status);
  };
  const int directory = descriptor_.get();
  if (present.uid() != wanted.uid() || present.gid() != wanted.gid()) {
    attempt(::fchownat(directory, name.c_str(), present.uid() == wanted.uid() ? -1U : wanted.uid(),
                       present.gid() == wanted.gid() ? -1U : wanted.gid(), AT_SYMLINK_NOFOLLOW));
  }
  if (present.mode() != wanted.mode() && !S_ISLNK(wanted.mode())) {
    attempt(::fchmodat(directory, name.c_str(), wanted.mode() & 07777U, 0));
  }
  if (present.atime() != wanted.atime() || present.mtime() != wanted.mtime()) {
    const std::array times{changed_time(present.atime(), wanted.atime()),
                           changed_time(present.mtime(), wanted.mtime())};
    attempt(::utimensat(directory, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW));
  }
  return outcome;
}

Result<> BackingFile::sync_names() const {
  const auto readable = open(".", O_RDONLY | O_DIRECTORY);
  if (failed_with(readable, EACCES)) return {};
  if (!readable) return Failure(readable.error());
  auto synced = check(::fsync(readable->descriptor_.get()));
  // Some stores can't sync a directory, and need not.
  return failed_with(synced, EINVAL) ? Result<>{} : synced;
}

Result<Backing> Backing::open(const std::filesystem::path& path) {
  Descriptor root(::open(path.c_str(), O_RDONLY | O_DIRECTORY | O_CLOEXEC));
  struct stat status{};
  if (!root || ::fstatat(root.get(), ".", &status, 0) != 0) return fail(errno);
  return Backing(BackingFile(std::move(root)), status.st_ino);
}

Result<BackingFile> Backing::directory(std::span<const std::string> path) const {
  auto reached = root_.open(path.empty() ? "." : path.front(), O_PATH | O_DIRECTORY);
  for (size_t depth = 1; reached && depth < path.size(); ++depth) {
    reached = reached->open(path[depth], O_PATH | O_DIRECTORY);
  }
  return reached;
}

std::optional<uint64_t> Backing::identity_of(const std::filesystem::path& path) const {
  struct statx other{};
  struct stat own{};
  if (::statx(AT_FDCWD, path.c_str(), 0, STATX_BASIC_STATS | STATX_BTIME, &other) != 0 ||
      ::fstat(root_.descriptor_.get(), &own) != 0 ||
      own.st_dev != makedev(other.stx_dev_major, other.stx_dev_minor)) {
    return std::nullopt;
  }
  return to_entry(other).base().identity();
}

Result<struct statvfs> Backing::space() const {
  struct statvfs status{};
  TRY(check(::fstatvfs(root_.descriptor_.get(), &status)));
  return status;
}

}  // namespace cistern
