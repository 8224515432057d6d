#include "test/catch.hpp"
#include "test/meta/test_journal.hpp"

namespace cistern::meta {
namespace {

TEST_CASE("the sequencer refuses what two nodes' kernels could each allow") {
  TestJournal journal;
  REQUIRE(journal.make("a", S_IFDIR));
  REQUIRE(journal.make("a/b", S_IFDIR));
  REQUIRE(journal.write("file", 1));
  const Seq before = journal.journal().last_seq();
  CHECK(failed_with(journal.make("a", S_IFREG), EEXIST));
  CHECK(failed_with(journal.rename("a", "a/b/c"), EINVAL));
  CHECK(failed_with(journal.rename("a/b", "a"), ENOTEMPTY));
  CHECK(failed_with(journal.rename("a", "file"), ENOTDIR));
  CHECK(failed_with(journal.rename("file", "a/b"), EISDIR));
  CHECK(failed_with(journal.remove("a", true), ENOTEMPTY));
  CHECK(failed_with(journal.remove("missing"), ENOENT));
  CHECK(journal.journal().last_seq() == before);
}

TEST_CASE("a linked file is orphaned, and its bytes dropped, only with its last name") {
  TestJournal journal;
  REQUIRE(journal.write("first", 5));
  REQUIRE(journal.link("first", "second"));
  CHECK(journal.id("first") == journal.id("second"));
  CHECK(failed_with(journal.link("first", "second"), EEXIST));
  CHECK(failed_with(journal.link("", "root"), EPERM));

  const Record one_left = journal.remove("first").value();
  CHECK_FALSE(one_left.orphaned());
  CHECK(one_left.dropped().empty());
  CHECK(journal.write("second", 7)->entry().name() == "second");
  const Record none_left = journal.remove("second").value();
  CHECK(none_left.orphaned());
  CHECK(none_left.dropped_size() == 1);
}

TEST_CASE("a follower that takes the rows has the same journal") {
  TestJournal journal;
  REQUIRE(journal.make("a", S_IFDIR));
  const Seq version = journal.write("a/file", 5, false)->seq();
  REQUIRE(journal.rename("a", "b"));
  REQUIRE(journal.journal().confirm(version));
  REQUIRE(journal.journal().retire(std::vector<Seq>{1}));

  const ScratchFolder folder;
  Journal follower = Journal::open(folder.path(), size_t{1} << 20U).value();
  for (const std::string& batch : journal.journal().take_unreplicated())
    REQUIRE(follower.database().write(parse_row<Batch>(batch)));
  follower.load();
  CHECK(follower.last_seq() == 4);
  CHECK(follower.pending().size() == 3);
  CHECK(follower.pending().at(version).confirmed());
  CHECK(follower.describe(journal.id("b/file")) == "b/file");
}

}  // namespace
}  // namespace cistern::meta
