#include <ranges>

#include "fs/backing/backing.hpp"
#include "meta/journal/xattrs.hpp"

namespace cistern {
namespace {

template <class T>
std::optional<T> if_changed(T present, T wanted) {
  return present == wanted ? std::nullopt : std::optional(wanted);
}

bool same_xattr(const Xattr* one, const Xattr& other) {
  return one != nullptr && one->has_value() == other.has_value() && one->value() == other.value();
}

}  // namespace

Result<> BackingFile::read_xattrs(const std::string& name, Entry& entry, Xattrs which) const {
  TRY(check_name(name));
  const auto keys = handle_->list_xattrs(name);
  if (!keys && keys.error().code != EOPNOTSUPP) return Failure(keys.error());
  const std::string all = keys.value_or("");
  for (const auto part : std::views::split(all, '\0')) {
    const std::string key(part.begin(), part.end());
    const bool is_wanted = is_user_xattr(key) || is_acl(key) || (which == Xattrs::kKept && is_nfs4_acl(key));
    if (!is_wanted || find_xattr(entry, key) != nullptr) continue;
    auto value = handle_->get_xattr(name, key);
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
  TRY(may_change(name));
  const auto value = xattr_value(wanted, key);
  auto written = handle_->set_xattr(name, key, value);
  if (!value && (failed_with(written, ENODATA) || failed_with(written, EOPNOTSUPP))) return {};
  // It is the room in the inode that has run out, and waiting would not help.
  return failed_with(written, ENOSPC) ? fail(E2BIG) : written;
}

// In this order, because each may undo the ones after it.
Result<> BackingFile::set_attributes(const std::string& name, const Entry& present,
                                     const Entry& wanted) const {
  Result<> outcome;
  // An error that will pass must not hide behind one that is skipped.
  const auto note = [&](const Result<>& step) {
    if (outcome || (!step && is_transient(step.error()))) outcome = step;
  };
  const auto set_mode = [&](mode_t mode) -> Result<> {
    TRY(may_change(name));
    return handle_->set_mode(name, mode);
  };
  const auto set_times = [&](std::optional<FileTime> atime, std::optional<FileTime> mtime) -> Result<> {
    TRY(may_change(name));
    return handle_->set_times(name, atime, mtime);
  };

  // A `chmod` would replace an ACL that the file has inherited, and with it the permissions.
  bool mode_differs = ((present.mode() ^ wanted.mode()) & (wanted.mode_is_inherited() ? ~0777U : ~0U)) != 0;
  if (present.uid() != wanted.uid() || present.gid() != wanted.gid()) {
    TRY(may_change(name));
    note(handle_->set_owner(name, if_changed(present.uid(), wanted.uid()),
                            if_changed(present.gid(), wanted.gid())));
    mode_differs = mode_differs || (wanted.mode() & (S_ISUID | S_ISGID)) != 0;
  }
  for (const Xattr& xattr : wanted.xattrs()) {
    if (same_xattr(find_xattr(present, xattr.name()), xattr)) continue;
    auto written = write_xattr(name, wanted, xattr.name());
    // The job set it while the file could still be written.
    if (failed_with(written, EACCES) && set_mode(wanted.mode() | S_IWUSR)) {
      written = write_xattr(name, wanted, xattr.name());
      mode_differs = true;
    }
    if (written && is_nfs4_acl(xattr.name())) {
      // That has set the mode.
      const auto now = stat_uncached(name);
      mode_differs = !now || now->mode() != wanted.mode();
    }
    note(written);
  }
  if (mode_differs && !S_ISLNK(wanted.mode())) note(set_mode(wanted.mode()));
  if (present.atime() != wanted.atime() || present.mtime() != wanted.mtime()) {
    const auto timed =
        set_times(if_changed(present.atime(), wanted.atime()), if_changed(present.mtime(), wanted.mtime()));
    // Whoever may write another's file may `touch` it, but not choose the time.
    if (failed_with(timed, EPERM) && is_file(wanted) && wanted.mtime() > present.mtime())
      std::ignore = set_times({}, {});
    note(timed);
  }
  return outcome;
}

}  // namespace cistern
