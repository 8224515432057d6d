#include <fcntl.h>
#include <linux/limits.h>
#include <sys/xattr.h>

#include <array>
#include <ranges>

#include "fs/backing/backing_file.hpp"
#include "meta/journal/xattrs.hpp"
#include "transport/runtime/time.hpp"

namespace cistern {
namespace {

timespec changed_time(FileTime present, FileTime wanted) {
  return present == wanted ? timespec{.tv_sec = 0, .tv_nsec = UTIME_OMIT} : to_timespec(wanted);
}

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

bool same_xattr(const Xattr* one, const Xattr& other) {
  return one != nullptr && one->has_value() == other.has_value() && one->value() == other.value();
}

}  // namespace

// Before Linux 6.13 no call for extended attributes takes a directory's descriptor.
std::string BackingFile::path_of(const std::string& name) const {
  return fmt::format("/proc/self/fd/{}{}{}", descriptor_.get(), name.empty() ? "" : "/", name);
}

Result<> BackingFile::read_xattrs(const std::string& name, Entry& entry) const {
  const std::string path = path_of(name);
  const auto list = name.empty() ? ::listxattr : ::llistxattr;
  const auto get = name.empty() ? ::getxattr : ::lgetxattr;
  const auto keys = read_sized([&](char* into, size_t room) { return list(path.c_str(), into, room); });
  if (!keys && keys.error().code != EOPNOTSUPP) return Failure(keys.error());
  const std::string all = keys.value_or("");
  for (const auto part : std::views::split(all, '\0')) {
    const std::string key(part.begin(), part.end());
    if ((!is_user_xattr(key) && !is_acl(key)) || find_xattr(entry, key) != nullptr) continue;
    auto value =
        read_sized([&](char* into, size_t room) { return get(path.c_str(), key.c_str(), into, room); });
    if (failed_with(value, ENODATA) || failed_with(value, EACCES)) continue;
    if (!value) return Failure(value.error());
    Xattr& xattr = *entry.add_xattrs();
    xattr.set_name(key);
    xattr.set_value(std::move(*value));
  }
  entry.clear_xattrs_unread();
  return {};
}

Result<> BackingFile::write_xattr(const std::string& name, const Entry& wanted,
                                  const std::string& key) const {
  const std::string path = path_of(name);
  const auto value = xattr_value(wanted, key);
  auto written = check(value ? ::lsetxattr(path.c_str(), key.c_str(), value->data(), value->size(), 0)
                             : ::lremovexattr(path.c_str(), key.c_str()));
  if (!value && (failed_with(written, ENODATA) || failed_with(written, EOPNOTSUPP))) return {};
  // It is the room in the inode that has run out, and waiting would not help.
  return failed_with(written, ENOSPC) ? fail(E2BIG) : written;
}

// In this order, because each may undo the ones after it.
Result<> BackingFile::set_attributes(const std::string& name, const Entry& present,
                                     const Entry& wanted) const {
  Result<> outcome;
  const auto note = [&](const Result<>& step) {
    if (outcome) outcome = step;
  };
  const int directory = descriptor_.get();
  const auto set_mode = [&](mode_t mode) {
    return check(::fchmodat(directory, name.c_str(), mode & 07777U, 0));
  };
  const bool has_set_id = (wanted.mode() & (S_ISUID | S_ISGID)) != 0;
  bool mode_differs = present.mode() != wanted.mode();
  if (present.uid() != wanted.uid() || present.gid() != wanted.gid()) {
    note(check(::fchownat(directory, name.c_str(), present.uid() == wanted.uid() ? -1U : wanted.uid(),
                          present.gid() == wanted.gid() ? -1U : wanted.gid(), AT_SYMLINK_NOFOLLOW)));
    mode_differs = mode_differs || has_set_id;
  }
  for (const Xattr& xattr : wanted.xattrs()) {
    if (same_xattr(find_xattr(present, xattr.name()), xattr)) continue;
    auto written = write_xattr(name, wanted, xattr.name());
    // The job set it while the file could still be written.
    if (failed_with(written, EACCES) && set_mode(wanted.mode() | S_IWUSR)) {
      written = write_xattr(name, wanted, xattr.name());
      mode_differs = true;
    }
    note(written);
  }
  if (mode_differs && !S_ISLNK(wanted.mode())) note(set_mode(wanted.mode()));
  if (present.atime() != wanted.atime() || present.mtime() != wanted.mtime()) {
    const std::array times{changed_time(present.atime(), wanted.atime()),
                           changed_time(present.mtime(), wanted.mtime())};
    const auto timed = check(::utimensat(directory, name.c_str(), times.data(), AT_SYMLINK_NOFOLLOW));
    // Whoever may write another's file may `touch` it, but not choose the time.
    if (failed_with(timed, EPERM) && is_file(wanted) && wanted.mtime() > present.mtime()) {
      ::utimensat(directory, name.c_str(), nullptr, AT_SYMLINK_NOFOLLOW);
    }
    note(timed);
  }
  return outcome;
}

}  // namespace cistern
