#include "fs/vfs/inode/inode_table.hpp"

#include <random>

#include "test/catch.hpp"

namespace cistern::fs {
namespace {

Entry dataset_file(uint64_t number) {
  Entry file;
  file.set_id(raw(backing_id(number)));
  move_to(file, {kRoot, std::to_string(number)});
  file.set_mode(S_IFREG | 0644);
  file.set_atime(-5);
  file.set_mtime(1'700'000'000'000'000'000);
  file.set_ctime(file.mtime() + 77);
  file.set_checked(file.mtime() + 900);
  file.set_generation(file.checked());
  file.mutable_content()->set_size(number);
  file.mutable_content()->set_kept(number);
  return file;
}

void pass_other_files_through(InodeTable& table) {
  for (uint64_t other = 1000; other < 1020; ++other) table.remember(dataset_file(other));
}

TEST_CASE("a file that nothing uses lies dormant, and wakes as it was") {
  const bool has_current_pages = GENERATE(false, true);
  Ledger ledger;
  InodeTable table(ledger, 4);
  InodePtr inode = table.remember(dataset_file(7));
  auto state = inode->state.lock();
  state->version = 5;
  state->pages_version = has_current_pages ? 5 : 4;
  state->served = state->name_outdated = state->was_locked = true;
  state->stored_xattrs = std::make_unique<Entry>();
  state->stored_xattrs->add_xattrs()->set_name("user.kept");
  state.unlock();
  const FuseIno ino = inode->ino;
  const std::weak_ptr<Inode> before = std::exchange(inode, nullptr);
  pass_other_files_through(table);
  REQUIRE(before.expired());

  inode = table.at(ino);
  CHECK(inode == table.find(backing_id(7)));
  state = inode->state.lock();
  Entry woken = state->entry;
  *woken.mutable_content() = state->content.to_stored();
  CHECK(woken.SerializeAsString() == dataset_file(7).SerializeAsString());

  CHECK((state->pages_version == state->version) == has_current_pages);
  CHECK(state->served);
  CHECK(state->name_outdated);
  CHECK(state->was_locked);
  CHECK(state->stored_xattrs->xattrs(0).name() == "user.kept");
}

TEST_CASE("a dormant file has its last place, whether or not that is the one in the ledger") {
  const DentryKey place =
      GENERATE(DentryKey{kRoot, "7"}, DentryKey{kRoot, "renamed"}, DentryKey{backing_id(3), "7"});
  Ledger ledger(Ledger::map().value());
  InodeTable table(ledger, 4);
  InodePtr inode = table.remember(dataset_file(7));
  move_to(inode->state.lock()->entry, place);
  const std::weak_ptr<Inode> before = std::exchange(inode, nullptr);
  pass_other_files_through(table);
  REQUIRE(before.expired());
  CHECK(dentry_of(table.find(backing_id(7))->state.lock()->entry) == place);
}

TEST_CASE("a file that is in use, or is open, stays awake") {
  Ledger ledger;
  InodeTable table(ledger, 4);
  const InodePtr held = table.remember(dataset_file(1));
  table.remember(dataset_file(2))->state.lock()->handles = 1;
  pass_other_files_through(table);
  CHECK(table.at(held->ino) == held);
  CHECK(table.find(backing_id(2))->state.lock()->handles == 1);
}

TEST_CASE(
    "the table knows just the inodes that the kernel has not forgotten, and never repeats a node's id") {
  const unsigned seed = GENERATE(range(0U, 20U));
  CAPTURE(seed);
  std::mt19937 random(seed);
  Ledger ledger;
  InodeTable table(ledger, 3);
  std::map<uint64_t, std::pair<FuseIno, uint64_t>> kernel;
  std::set<FuseIno> ever{kRootIno};
  for (int turn = 0; turn < 500; ++turn) {
    const uint64_t number = random() % 12;
    if (!kernel.contains(number) || random() % 2 == 0) {
      const FuseIno ino = table.remember(dataset_file(number))->ino;
      REQUIRE((kernel.contains(number) ? kernel.at(number).first == ino : ever.insert(ino).second));
      kernel[number] = {ino, kernel[number].second + 1};
    } else {
      REQUIRE(table.at(kernel.at(number).first)->state.lock()->entry.name() == std::to_string(number));
      table.forget(kernel.at(number).first, 1);
      if (--kernel.at(number).second == 0) kernel.erase(number);
    }
    REQUIRE((table.find(backing_id(number)) != nullptr) == kernel.contains(number));
    REQUIRE(table.size() == kernel.size() + 1);
  }
  size_t visited = 0;
  table.for_each([&](Inode&) { ++visited; });
  CHECK(visited == table.size());
}

}  // namespace
}  // namespace cistern::fs
