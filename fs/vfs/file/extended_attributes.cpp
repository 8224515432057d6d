#include "fs/vfs/file/extended_attributes.hpp"

#include <fcntl.h>
#include <sys/xattr.h>

#include "meta/model/xattrs.hpp"

namespace cistern::fs {

ExtendedAttributes::ExtendedAttributes(InodeTable& inodes, Revalidator& revalidator, Attributes& attributes,
                                       Locator& locator, Kernel& kernel, const User& user,
                                       const Settings& settings)
    : inodes_(inodes),
      revalidator_(revalidator),
      attributes_(attributes),
      locator_(locator),
      kernel_(kernel),
      user_(user),
      settings_(settings) {}

Result<> ExtendedAttributes::check_name(std::string_view name) const {
  if (name == "user.") return fail(EINVAL);
  if (is_user_xattr(name) ? settings_.store.user_xattrs : is_acl(name) && settings_.store.acls) return {};
  // The kernel asks for ACLs to check permissions, and takes any other answer for a refusal.
  return fail(is_acl(name) || name.starts_with("security.") || name.starts_with("trusted.") ? ENODATA
                                                                                            : EOPNOTSUPP);
}

Async<Entry> ExtendedAttributes::load(InodePtr inode, bool from_store) {
  CO_TRY(co_await attributes_.get(inode));
  AncestorChain chain = inodes_.chain(*inode);
  Entry entry = chain.links(0);
  if (!entry.xattrs_unread() || !from_store) co_return entry;
  auto locked = inode->state.lock();
  if (!locked->stored_xattrs) {
    locked.unlock();
    // Whichever version has drained carries them.
    if (entry.seq() != 0) chain.mutable_links(0)->clear_base();
    auto stored = std::make_unique<Entry>();
    const Locator::Work read = [&](const BackingFile& file) { return file.read_xattrs({}, *stored = {}); };
    const auto visited = co_await locator_.visit(chain, O_PATH, read);
    if (failed_with(visited, ESTALE)) std::ignore = co_await revalidator_.recheck(inode);
    if (!visited && !entry.removed()) co_return Failure(visited.error());
    locked.relock();
    locked->stored_xattrs = std::move(stored);
  }
  add_older_xattrs(entry, *locked->stored_xattrs);
  co_return entry;
}

Async<std::string> ExtendedAttributes::get(InodePtr inode, std::string name) {
  CO_LET(Entry entry, co_await load(inode, false));
  if (is_user_xattr(name)) CO_TRY(user_.may_access(entry, R_OK));
  if (entry.xattrs_unread() && find_xattr(entry, name) == nullptr) {
    CO_LET(entry, co_await load(inode, true));
  }
  auto value = xattr_value(entry, name);
  if (!value) co_return fail(ENODATA);
  co_return std::move(*value);
}

Async<std::string> ExtendedAttributes::list(InodePtr inode) {
  CO_LET(const Entry entry, co_await load(inode, true));
  std::string names;
  for (const Xattr& xattr : entry.xattrs()) {
    if (xattr.has_value()) (names += xattr.name()) += '\0';
  }
  co_return names;
}

Async<> ExtendedAttributes::set(InodePtr inode, std::string name, std::optional<std::string> value,
                                int flags) {
  if (const auto known = check_name(name); !known)
    co_return failed_with(known, ENODATA) ? fail(EOPNOTSUPP) : known;
  const bool must_exist = !is_acl(name) && (!value || (flags & XATTR_REPLACE) != 0);
  const bool must_be_new = !is_acl(name) && (flags & XATTR_CREATE) != 0;
  CO_LET(const Entry entry, co_await load(inode, must_exist || must_be_new));
  const bool owners_alone = is_acl(name) || (is_directory(entry) && (entry.mode() & S_ISVTX) != 0);
  if (owners_alone && !user_.owns(entry)) co_return fail(EPERM);
  if (!is_acl(name)) CO_TRY(user_.may_access(entry, W_OK));
  if (must_exist && !xattr_value(entry, name)) co_return fail(ENODATA);
  if (must_be_new && xattr_value(entry, name)) co_return fail(EEXIST);
  Change::SetAttributes fields;
  fields.mutable_xattr()->set_name(name);
  if (value) fields.mutable_xattr()->set_value(*value);
  CO_TRY(co_await attributes_.submit(inode, std::move(fields)));
  // An ACL sets the mode.
  if (is_acl(name)) kernel_.forget_attributes(inode->ino);
  co_return Result<>{};
}

}  // namespace cistern::fs
