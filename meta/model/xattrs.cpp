#include "meta/model/xattrs.hpp"

#include <linux/posix_acl.h>
#include <linux/posix_acl_xattr.h>

#include <algorithm>
#include <array>

namespace cistern::meta {
namespace {

constexpr size_t kAclHeader = sizeof(posix_acl_xattr_header);
constexpr size_t kAclItem = sizeof(posix_acl_xattr_entry);

// Where in an ACL the rights are that the mode has for others, group and owner. Items are little-endian and
// sorted by tag, so a mask comes after the owning group, and takes its place.
std::array<size_t, 3> mode_positions(const std::string& acl) {
  std::array<size_t, 3> positions{};
  for (size_t item = kAclHeader; item + kAclItem <= acl.size(); item += kAclItem) {
    const size_t rights = item + offsetof(posix_acl_xattr_entry, e_perm);
    if (acl[item] == ACL_OTHER) positions[0] = rights;
    if (acl[item] == ACL_GROUP_OBJ || acl[item] == ACL_MASK) positions[1] = rights;
    if (acl[item] == ACL_USER_OBJ) positions[2] = rights;
  }
  return positions;
}

mode_t mode_of(const std::string& acl) {
  mode_t mode = 0;
  for (unsigned shift = 0; const size_t position : mode_positions(acl)) {
    if (position != 0) mode |= (static_cast<unsigned char>(acl[position]) & 7U) << shift;
    shift += 3;
  }
  return mode;
}

std::string with_mode(std::string acl, mode_t mode) {
  for (const size_t position : mode_positions(acl)) {
    if (position != 0) acl[position] = static_cast<char>(mode & 7U);
    mode >>= 3U;
  }
  return acl;
}

Xattr make_xattr(std::string_view name, const std::optional<std::string>& value) {
  Xattr xattr;
  xattr.set_name(std::string(name));
  if (value) xattr.set_value(*value);
  return xattr;
}

}  // namespace

const Xattr* find_xattr(const Entry& entry, std::string_view name) {
  const auto found = std::ranges::find(entry.xattrs(), name, &Xattr::name);
  return found == entry.xattrs().end() ? nullptr : &*found;
}

std::optional<std::string> xattr_value(const Entry& entry, std::string_view name) {
  const Xattr* const xattr = find_xattr(entry, name);
  if (xattr == nullptr || !xattr->has_value()) return std::nullopt;
  return name == kAccessAcl ? with_mode(xattr->value(), entry.mode()) : xattr->value();
}

void set_xattr(Entry& entry, Xattr xattr) {
  if (xattr.name() == kAccessAcl && xattr.value().size() > kAclHeader) {
    entry.set_mode((entry.mode() & ~0777U) | mode_of(xattr.value()));
  }
  const size_t says_nothing = kAclHeader + (xattr.name() == kAccessAcl ? 3 * kAclItem : 0);
  if (is_acl(xattr.name()) && xattr.value().size() <= says_nothing) xattr.clear_value();

  auto& xattrs = *entry.mutable_xattrs();
  const auto present = std::ranges::find(xattrs, xattr.name(), &Xattr::name);
  if (present != xattrs.end()) {
    *present = std::move(xattr);
  } else if (xattr.has_value() || entry.xattrs_unread()) {
    *xattrs.Add() = std::move(xattr);
  }
}

void remove_xattr(Entry& entry, std::string_view name) {
  if (find_xattr(entry, name) == nullptr) *entry.add_xattrs() = make_xattr(name, std::nullopt);
  set_xattr(entry, make_xattr(name, std::nullopt));
}

void add_older_xattrs(Entry& entry, const Entry& older) {
  for (const Xattr& xattr : older.xattrs()) {
    if (find_xattr(entry, xattr.name()) == nullptr) *entry.add_xattrs() = xattr;
  }
}

bool xattrs_fit(const Entry& entry) {
  constexpr size_t kRoom = 4060;
  constexpr size_t kOverhead = 20;
  size_t bytes = 0;
  for (const Xattr& xattr : entry.xattrs()) {
    if (xattr.has_value()) bytes += kOverhead + xattr.name().size() + xattr.value().size();
  }
  return bytes <= kRoom;
}

void inherit_permissions(Entry& entry, const Entry& directory, mode_t umask) {
  if ((directory.mode() & S_ISGID) != 0) {
    entry.set_gid(directory.gid());
    if (is_directory(entry)) entry.set_mode(entry.mode() | S_ISGID);
  }
  if (S_ISLNK(entry.mode())) return;
  const auto inherited = xattr_value(directory, kDefaultAcl);
  if (!inherited) return entry.set_mode(entry.mode() & ~(umask & 0777U));
  set_xattr(entry, make_xattr(kAccessAcl, with_mode(*inherited, entry.mode() & mode_of(*inherited))));
  if (is_directory(entry)) set_xattr(entry, make_xattr(kDefaultAcl, inherited));
}

}  // namespace cistern::meta
