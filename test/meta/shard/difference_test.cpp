#include "meta/shard/difference.hpp"

#include "test/catch.hpp"

namespace cistern::meta {
namespace {

TEST_CASE("only what may be new content starts a generation") {
  Entry row;
  row.set_mode(S_IFREG | 0644);
  row.set_generation(1);
  Entry found = row;
  found.set_checked(2);
  Difference expected = Difference::kReplaced;

  SECTION("nothing") { expected = Difference::kNone; }
  SECTION("a chmod") {
    found.set_mode(S_IFREG | 0600);
    found.set_ctime(1);
    expected = Difference::kAttributes;
  }
  SECTION("a `touch -a`") {
    found.set_ctime(5);
    found.set_atime(5);
    expected = Difference::kAttributes;
  }
  SECTION("the same in whole seconds, as a rewrite and a read would leave it") {
    found.set_ctime(1'000'000'000);
    found.set_atime(1'000'000'000);
  }
  SECTION("a rewrite that has put the mtime back") { found.set_ctime(1); }
  SECTION("a change that its times could have hidden") { row.set_unsettled(true); }
  SECTION("another file") { found.mutable_base()->set_identity(7); }

  CHECK(succeed(row, found) == expected);
  CHECK(found.generation() == (expected == Difference::kReplaced ? 2 : 1));
}

}  // namespace
}  // namespace cistern::meta
