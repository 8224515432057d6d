#include "fs/vfs/inode/permissions.hpp"

#include <unistd.h>

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

Entry owned_by(uid_t owner, mode_t mode) {
  Entry entry;
  entry.set_uid(owner);
  entry.set_mode(mode);
  return entry;
}

TEST_CASE("what the store has granted counts before the mode of another's file") {
  const User user(1000, {1000});
  CHECK_FALSE(user.may_access(owned_by(1000, S_IFREG | 0466), W_OK));
  CHECK_FALSE(user.may_access(owned_by(7, S_IFREG | 0644), W_OK));
  Entry with_acl = owned_by(7, S_IFREG | 0660);
  with_acl.set_granted(R_OK);
  CHECK(user.may_access(with_acl, R_OK));
  CHECK_FALSE(user.may_access(with_acl, W_OK));
  CHECK_FALSE(User(0, {0}).may_access(with_acl, W_OK));
  CHECK_FALSE(user.may_unlink(owned_by(7, S_IFDIR | 01777), owned_by(7, S_IFREG | 0666)));
  CHECK(user.may_unlink(owned_by(7, S_IFDIR | 01777), owned_by(1000, S_IFREG)));
}

TEST_CASE("only an owner sets the mode or a chosen time") {
  const User user(1000, {1000});
  Change::SetAttributes times;
  times.set_mtime(1);
  CHECK(user.may_set(owned_by(7, S_IFREG | 0666), times, true));
  CHECK_FALSE(user.may_set(owned_by(7, S_IFREG | 0666), times, false));
  Change::SetAttributes owner;
  owner.set_uid(7);
  CHECK_FALSE(user.may_set(owned_by(1000, S_IFREG | 0666), owner, false));
}

}  // namespace
}  // namespace cistern::fs
