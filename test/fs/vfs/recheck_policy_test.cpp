#include "fs/vfs/inode/recheck_policy.hpp"

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

constexpr FileTime kSecond = 1'000'000'000;

TEST_CASE("a file is checked again after a tenth of its age, and a directory after the interval") {
  Entry entry;
  entry.set_mode(S_IFREG);
  entry.set_checked(10'000 * kSecond);
  entry.set_mtime(9'990 * kSecond);
  CHECK(recheck_due(entry, 30s) == 10'030 * kSecond);
  entry.set_mtime(2'000 * kSecond);
  CHECK(recheck_due(entry, 30s) == 10'800 * kSecond);
  entry.set_unsettled(true);
  CHECK(recheck_due(entry, 30s) == 10'030 * kSecond);
  entry.set_unsettled(false);
  entry.set_mode(S_IFDIR);
  CHECK(recheck_due(entry, 30s) == 10'030 * kSecond);
}

TEST_CASE("the calls of one use don't make a file polled") {
  Visits visits;
  for (FileTime call = 0; call < 10; ++call) visits.note(100 * kSecond + call, 30s);
  CHECK_FALSE(visits.polled());
  CHECK_FALSE(visits.note(110 * kSecond, 30s));
  CHECK(visits.note(120 * kSecond, 30s));
  CHECK_FALSE(visits.note(130 * kSecond, 30s));
  CHECK(visits.polled());
}

TEST_CASE("an allowance comes back with each period") {
  Allowance allowance(2, 30s);
  allowance.spend(kSecond, 1);
  CHECK_FALSE(allowance.is_spent(kSecond));
  allowance.spend(2 * kSecond, 1);
  CHECK(allowance.is_spent(30 * kSecond));
  CHECK_FALSE(allowance.is_spent(31 * kSecond));
}

}  // namespace
}  // namespace cistern::fs
