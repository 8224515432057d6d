#include "meta/model/xattrs.hpp"

#include <linux/posix_acl.h>

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

// From tags and rights.
Xattr acl(std::string_view name, std::initializer_list<std::pair<char, char>> items) {
  std::string value{2, 0, 0, 0};
  for (const auto& [tag, rights] : items) value += std::string{tag, 0, rights, 0, 0, 0, 0, 0};
  Xattr xattr;
  xattr.set_name(std::string(name));
  xattr.set_value(value);
  return xattr;
}

TEST_CASE("an ACL that says no more than a mode becomes the mode") {
  Entry entry;
  entry.set_mode(S_IFREG | 0600);
  set_xattr(entry, acl(kAccessAcl, {{ACL_USER_OBJ, 7}, {ACL_GROUP_OBJ, 5}, {ACL_OTHER, 1}}));
  CHECK(entry.mode() == (S_IFREG | 0751));
  CHECK_FALSE(xattr_value(entry, kAccessAcl));
}

TEST_CASE("a default ACL takes the place of the umask, and the mode is its mask") {
  const auto with_mask = [](std::string_view name, char owner, char mask) {
    return acl(name,
               {{ACL_USER_OBJ, owner}, {ACL_USER, 7}, {ACL_GROUP_OBJ, 5}, {ACL_MASK, mask}, {ACL_OTHER, 0}});
  };
  Entry directory;
  set_xattr(directory, with_mask(kDefaultAcl, 7, 7));
  Entry file;
  file.set_mode(S_IFREG | 0666);
  inherit_permissions(file, directory, 077);
  CHECK(file.mode() == (S_IFREG | 0660));
  CHECK(xattr_value(file, kAccessAcl) == with_mask(kAccessAcl, 6, 6).value());
  file.set_mode(S_IFREG | 0640);
  CHECK(xattr_value(file, kAccessAcl) == with_mask(kAccessAcl, 6, 4).value());
}

}  // namespace
}  // namespace cistern::meta
