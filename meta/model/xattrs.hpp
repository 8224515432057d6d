#pragma once

#include <array>

#include "meta/model/entry.hpp"

// Extended attributes, and how the two that hold POSIX ACLs follow the mode.
namespace cistern::meta {

constexpr std::string_view kAccessAcl = "system.posix_acl_access";
constexpr std::string_view kDefaultAcl = "system.posix_acl_default";

// Cistern takes these as opaque values: those of NFS 4 and of GPFS.
constexpr std::array<std::string_view, 2> kNfs4Acls{"system.nfs4_acl", "system.gpfs_nfs4_acl"};

inline bool is_nfs4_acl(std::string_view name) { return name == kNfs4Acls[0] || name == kNfs4Acls[1]; }
inline bool is_acl(std::string_view name) { return name == kAccessAcl || name == kDefaultAcl; }
inline bool is_user_xattr(std::string_view name) { return name.starts_with("user."); }

// Also one that is marked as removed.
const Xattr* find_xattr(const Entry& entry, std::string_view name);
// As programs see it: the mode is the authority for an access ACL's owner, mask and others.
std::optional<std::string> xattr_value(const Entry& entry, std::string_view name);
// Sets or removes one. An access ACL sets the mode, and is kept only if it says more than that.
void set_xattr(Entry& entry, Xattr xattr);
void remove_xattr(Entry& entry, std::string_view name);
// Adds those of `older` that `entry` has neither set nor removed.
void add_older_xattrs(Entry& entry, const Entry& older);
// Whether all fit in the one block that ext4, and Lustre on it, has for them.
bool xattrs_fit(const Entry& entry);

// Gives a new object its mode and ACLs: from its directory's default ACL, or else by the umask.
void inherit_permissions(Entry& entry, const Entry& directory, mode_t umask);

}  // namespace cistern::meta
