#include "fs/backing/backing_file.hpp"

#include <fcntl.h>

#include <ranges>

#include "fs/backing/backing.hpp"
#include "meta/model/xattrs.hpp"

namespace cistern::fs {
namespace {

template <class T>
std::optional<T> if_changed(T present, T wanted) {
  return present == wanted ? std::nullopt : std::optional(wanted);
}

bool same_xattr(const Xattr* one, const Xattr& other) {
  return one != nullptr && one->has_value() == other.has_value() && one->value() == other.value();
}

}  // namespace

// Names come from other nodes too.
Result<> BackingFile::check_name(const std::string& name) {
  if (name == ".." || name.contains('/') || name.contains('\0')) return fail(EINVAL);
  return {};
}

Result<> BackingFile::may_change(const std::string& name, const std::string& other_name) const {
  TRY(check_name(name));
  TRY(check_name(other_name));
  if (fence_ && !(*fence_)()) return fail(ETIMEDOUT, "this node has lost touch with the job");
  return {};
}

Result<Entry> BackingFile::stat(const std::string& name) const {
  TRY(check_name(name));
  return handle_->stat(name, false);
}

Result<size_t> BackingFile::read(std::span<char> buffer, uint64_t offset) const {
  return handle_->read(buffer, offset);
}

Result<> BackingFile::write(std::span<const char> data, uint64_t offset) const {
  TRY(may_change());
  return handle_->write(data, offset);
}

Result<> BackingFile::truncate(uint64_t size) const {
  TRY(may_change());
  return handle_->truncate(size);
}

Result<> BackingFile::punch(uint64_t from, uint64_t to) const {
  TRY(may_change());
  auto punched = handle_->punch(from, to);
  if (punched || is_transient(punched.error())) return punched;
  LET(const Entry file, stat());
  const std::string zeros(size_t{1} << 20U, '\0');
  for (to = std::min(to, file.content().size()); from < to; from += zeros.size()) {
    TRY(write(std::string_view(zeros).substr(0, to - from), from));
  }
  return {};
}

Result<std::optional<uint64_t>> BackingFile::seek(uint64_t offset, bool data) const {
  const auto found = handle_->seek(offset, data);
  if (failed_with(found, ENXIO)) return std::nullopt;
  return found;
}

Result<> BackingFile::sync_and_close() {
  TRY(handle_->sync());
  return handle_->close();
}

Result<BackingFile> BackingFile::open(const std::string& name, int flags, mode_t mode) const {
  TRY((flags & O_CREAT) != 0 ? may_change(name) : check_name(name));
  LET(auto opened, handle_->open(name, flags, mode));
  return BackingFile(std::move(opened), fence_);
}

Result<> BackingFile::list(const TakeNames& take, size_t batch) const {
  LET(const BackingFile readable, open(".", O_RDONLY | O_DIRECTORY));
  return readable.handle_->list(take, batch);
}

unsigned BackingFile::rights(const std::string& name, unsigned asked) const {
  const auto grants = [&](unsigned wanted) {
    const auto granted = handle_->access(name, wanted);
    return !failed_with(granted, EACCES) && !failed_with(granted, EPERM) && !failed_with(granted, EROFS);
  };
  if (asked == 0 || grants(asked)) return asked;
  unsigned granted = 0;
  for (const unsigned right : {R_OK, W_OK, X_OK}) {
    if ((asked & right) != 0 && asked != right && grants(right)) granted |= right;
  }
  return granted;
}

Result<> BackingFile::make(const std::string& name, const Entry& entry) const {
  TRY(may_change(name));
  return handle_->make(name, entry);
}

Result<> BackingFile::link(const std::string& name, const BackingFile& to,
                           const std::string& new_name) const {
  TRY(may_change(name, new_name));
  auto linked = handle_->link(name, *to.handle_, new_name);
  if (linked) return linked;
  // NFS can make the link and report failure.
  const auto source = stat(name);
  const auto arrived = to.stat_afresh(new_name);
  if (source && arrived) return source->base().identity() == arrived->base().identity() ? Result<>{} : linked;
  const Error& unknown = source ? arrived.error() : source.error();
  return is_transient(unknown) ? Failure(unknown) : linked;
}

Result<> BackingFile::rename(const std::string& name, const BackingFile& to, const std::string& new_name,
                             bool replace) const {
  if (!replace) {
    TRY(may_change(name, new_name));
    auto renamed = handle_->rename(name, *to.handle_, new_name, false);
    // Lustre, BeeGFS and NFS refuse the flag, but only once the kernel has found the name free.
    if (!failed_with(renamed, EINVAL) && !failed_with(renamed, ENOSYS)) return renamed;
    // A link leaves nobody time to take the name. But it would show a visible file under two.
    auto linked = is_hidden(name) ? link(name, to, new_name) : fail(EPERM);
    if (linked) return remove(name, false);
    if (linked.error().code == EEXIST || is_transient(linked.error())) return linked;
    const auto taken = to.stat_afresh(new_name);
    if (!failed_with(taken, ENOENT)) return taken ? fail(EEXIST) : Failure(taken.error());
  }
  TRY(may_change(name, new_name));
  return handle_->rename(name, *to.handle_, new_name, true);
}

Result<> BackingFile::remove(const std::string& name, bool directory) const {
  TRY(may_change(name));
  return handle_->remove(name, directory);
}

Result<> BackingFile::sync_names() const {
  const auto readable = open(".", O_RDONLY | O_DIRECTORY);
  if (failed_with(readable, EACCES)) return {};
  if (!readable) return Failure(readable.error());
  auto synced = readable->handle_->sync();
  // Some stores can't sync a directory, and need not.
  return failed_with(synced, EINVAL) ? Result<>{} : synced;
}

void BackingFile::refresh() const {
  std::ignore = open(".", O_RDONLY | O_DIRECTORY);
  std::ignore = stat_uncached();
}

Result<Entry> BackingFile::stat_uncached(const std::string& name) const {
  TRY(check_name(name));
  return handle_->stat(name, true);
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

}  // namespace cistern::fs
