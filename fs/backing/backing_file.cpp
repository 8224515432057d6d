#include "fs/backing/backing_file.hpp"

#include <dirent.h>
#include <fcntl.h>
#include <sys/syscall.h>
#include <sys/sysmacros.h>

#include <array>
#include <climits>

#include "fs/backing/backing.hpp"

namespace cistern {
namespace {

constexpr unsigned kNoReplace = 1;
constexpr size_t kListingBatch = 256;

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
  entry.set_allocated(status.stx_blocks * 512);
  if ((status.stx_attributes & (STATX_ATTR_IMMUTABLE | STATX_ATTR_APPEND)) != 0)
    entry.set_granted(R_OK | X_OK);
  // Not st_dev, which differs between nodes.
  const uint64_t birth = (status.stx_mask & STATX_BTIME) != 0 ? time_of(status.stx_btime) : 0;
  entry.mutable_base()->set_identity(stable_hash({status.stx_ino, birth}));
  entry.mutable_base()->set_size(status.stx_size);
  entry.mutable_base()->set_mtime(entry.mtime());
  return entry;
}

}  // namespace

Result<Entry> BackingFile::stat(const std::string& name) const { return stat_with(name, 0); }

Result<Entry> BackingFile::stat_with(const std::string& name, int flags) const {
  struct statx status{};
  TRY(check(::statx(descriptor_.get(), name.c_str(),
                    AT_SYMLINK_NOFOLLOW | AT_EMPTY_PATH | AT_NO_AUTOMOUNT | flags,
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

Result<> BackingFile::punch(uint64_t from, uint64_t to) const {
  auto punched = check(::fallocate(descriptor_.get(), FALLOC_FL_PUNCH_HOLE | FALLOC_FL_KEEP_SIZE,
                                   static_cast<off_t>(from), static_cast<off_t>(to - from)));
  if (punched || is_transient(punched.error())) return punched;
  LET(const Entry file, stat());
  const std::string zeros(size_t{1} << 20U, '\0');
  for (to = std::min(to, file.content().size()); from < to; from += zeros.size()) {
    TRY(write(std::string_view(zeros).substr(0, to - from), from));
  }
  return {};
}

Result<std::optional<uint64_t>> BackingFile::seek(uint64_t offset, bool data) const {
  const off_t found = ::lseek(descriptor_.get(), static_cast<off_t>(offset), data ? SEEK_DATA : SEEK_HOLE);
  if (found >= 0) return found;
  if (errno == ENXIO) return std::nullopt;
  return fail(errno);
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

Result<> BackingFile::list(const TakeNames& take) const {
  LET(BackingFile readable, open(".", O_RDONLY | O_DIRECTORY));
  const std::unique_ptr<DIR, int (*)(DIR*)> listing(::fdopendir(readable.descriptor_.get()), ::closedir);
  if (!listing) return fail(errno);
  readable.descriptor_.release();
  std::vector<std::string> names;
  for (errno = 0; const dirent* item = ::readdir(listing.get()); errno = 0) {
    const std::string_view name = item->d_name;
    if (name != "." && name != "..") names.emplace_back(name);
    if (names.size() == kListingBatch) TRY(take(std::exchange(names, {})));
  }
  if (errno != 0) return fail(errno);
  return take(names);
}

unsigned BackingFile::rights(const std::string& name, unsigned asked) const {
  // Without flags, for which an older C library would look at the mode bits instead of asking.
  const auto grants = [&](unsigned wanted) {
    return ::faccessat(descriptor_.get(), name.c_str(), static_cast<int>(wanted), 0) == 0 ||
           (errno != EACCES && errno != EPERM && errno != EROFS);
  };
  if (asked == 0 || grants(asked)) return asked;
  unsigned granted = 0;
  for (const unsigned right : {R_OK, W_OK, X_OK}) {
    if ((asked & right) != 0 && asked != right && grants(right)) granted |= right;
  }
  return granted;
}

Result<> BackingFile::make(const std::string& name, const Entry& entry) const {
  if (is_directory(entry)) return check(::mkdirat(descriptor_.get(), name.c_str(), entry.mode() & 07777U));
  if (S_ISLNK(entry.mode()))
    return check(::symlinkat(entry.target().c_str(), descriptor_.get(), name.c_str()));
  return check(::mknodat(descriptor_.get(), name.c_str(), entry.mode(), entry.device()));
}

Result<> BackingFile::link(const std::string& name, const BackingFile& to,
                           const std::string& new_name) const {
  auto linked = check(::linkat(descriptor_.get(), name.c_str(), to.descriptor_.get(), new_name.c_str(), 0));
  if (linked) return linked;
  // NFS can make the link and report failure.
  const auto source = stat(name);
  const auto arrived = to.stat_afresh(new_name);
  return source && arrived && source->base().identity() == arrived->base().identity() ? Result<>{} : linked;
}

Result<> BackingFile::rename(const std::string& name, const BackingFile& to, const std::string& new_name,
                             bool replace) const {
  if (!replace) {
    auto renamed = check(::syscall(SYS_renameat2, descriptor_.get(), name.c_str(), to.descriptor_.get(),
                                   new_name.c_str(), kNoReplace));
    // Lustre, BeeGFS and NFS refuse the flag, but only once the kernel has found the name free.
    if (!failed_with(renamed, EINVAL) && !failed_with(renamed, ENOSYS)) return renamed;
    // A link leaves nobody time to take the name. But it would show a visible file under two.
    auto linked = is_hidden(name) ? link(name, to, new_name) : fail(EPERM);
    if (linked) return remove(name, false);
    if (linked.error().code == EEXIST) return linked;
    if (to.stat_afresh(new_name)) return fail(EEXIST);
  }
  return check(::renameat(descriptor_.get(), name.c_str(), to.descriptor_.get(), new_name.c_str()));
}

Result<> BackingFile::remove(const std::string& name, bool directory) const {
  return check(::unlinkat(descriptor_.get(), name.c_str(), directory ? AT_REMOVEDIR : 0));
}

Result<> BackingFile::sync_names() const {
  const auto readable = open(".", O_RDONLY | O_DIRECTORY);
  if (failed_with(readable, EACCES)) return {};
  if (!readable) return Failure(readable.error());
  auto synced = check(::fsync(readable->descriptor_.get()));
  // Some stores can't sync a directory, and need not.
  return failed_with(synced, EINVAL) ? Result<>{} : synced;
}

void BackingFile::refresh() const {
  std::ignore = open(".", O_RDONLY | O_DIRECTORY);
  std::ignore = stat_uncached();
}

Result<Entry> BackingFile::stat_uncached(const std::string& name) const {
  return stat_with(name, AT_STATX_FORCE_SYNC);
}

Result<Entry> BackingFile::stat_afresh(const std::string& name) const {
  if (name != ".") refresh();
  return stat_uncached(name);
}

Result<Entry> BackingFile::stat_expecting(const std::string& name, const Expectation& expected) const {
  auto found = stat_uncached(name);
  return found && expected(*found) ? found : stat_afresh(name);
}

Result<Entry> BackingFile::stat_expecting(const std::string& name, uint64_t identity) const {
  return stat_expecting(name, [&](const Entry& found) { return found.base().identity() == identity; });
}

Result<BackingFile> BackingFile::open_existing(const std::string& name, int flags) const {
  auto opened = open(name, flags);
  if (!failed_with(opened, ENOENT) && !failed_with(opened, ESTALE)) return opened;
  refresh();
  return open(name, flags);
}

}  // namespace cistern
