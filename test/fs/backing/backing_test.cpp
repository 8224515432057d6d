#include "fs/backing/backing.hpp"

#include <fcntl.h>

#include <fstream>

#include "test/catch.hpp"
#include "test/scratch_folder.hpp"

namespace cistern::fs {
namespace {

namespace filesystem = std::filesystem;

TEST_CASE("no name or path that a peer may send reaches outside the backing directory") {
  const ScratchFolder folder;
  const filesystem::path outside = folder.path() / "outside";
  filesystem::create_directory(folder.path() / "backing");
  std::ofstream(outside) << "private";
  filesystem::permissions(outside, filesystem::perms::owner_read);
  filesystem::create_symlink(outside, folder.path() / "backing/link");
  filesystem::create_directory_symlink(folder.path(), folder.path() / "backing/up");
  const Backing backing = Backing::open(folder.path() / "backing").value();
  const BackingFile root = backing.directory({}).value();
  Entry open_to_all;
  open_to_all.set_mode(S_IFREG | 0666);

  for (const std::string& name : {std::string(".."), std::string("..\0x", 4), std::string("../outside"),
                                  std::string("up/outside"), outside.string()}) {
    CAPTURE(name);
    CHECK_FALSE(backing.directory(Path{name}));
    CHECK_FALSE(root.stat(name));
    CHECK_FALSE(root.open(name, O_RDONLY));
    CHECK_FALSE(root.link(name, root, "taken"));
    CHECK_FALSE(root.rename(name, root, "taken", true));
    CHECK_FALSE(root.rename("link", root, name, true));
    CHECK_FALSE(root.set_attributes(name, {}, open_to_all));
    CHECK_FALSE(root.remove(name, false));
  }
  CHECK_FALSE(backing.directory(Path{"up"}));
  CHECK_FALSE(root.open("link", O_RDONLY));
  CHECK_FALSE(root.set_attributes("link", {}, open_to_all));
  CHECK(filesystem::status(outside).permissions() == filesystem::perms::owner_read);
}

TEST_CASE("a fence stops changes through files that are open already, and no reads") {
  const ScratchFolder folder;
  bool permitted = true;
  const BackingFile root =
      Backing::open(folder.path()).value().fenced([&] { return permitted; }).directory({}).value();
  const BackingFile file = root.open("file", O_WRONLY | O_CREAT, 0600).value();
  permitted = false;
  CHECK(failed_with(file.write(std::string_view("x"), 0), ETIMEDOUT));
  CHECK(failed_with(root.rename("file", root, "other", true), ETIMEDOUT));
  CHECK(failed_with(root.remove("file", false), ETIMEDOUT));
  CHECK(failed_with(root.open("other", O_WRONLY | O_CREAT, 0600), ETIMEDOUT));
  CHECK(root.stat("file").value().content().size() == 0);
}

TEST_CASE("a hidden file is a leftover if its job directory has passed on, or it is a week old") {
  constexpr uint64_t kJob = 0x1111'1111'0000'0002;
  const Entry found;
  const FileTime old = kLeftoverAge / 1ns + 1;
  CHECK_FALSE(is_leftover(hidden_name(kJob, 5), found, kJob, old));
  CHECK(is_leftover(hidden_name(kJob - 1, 5), found, kJob, 0));
  CHECK_FALSE(is_leftover(hidden_name(2 * kJob, 5), found, kJob, old - 1));
  CHECK(is_leftover(hidden_name(2 * kJob, 5), found, kJob, old));
  CHECK_FALSE(is_leftover(lasting_hidden_name(kJob, 5), found, kJob, old));
  CHECK_FALSE(is_leftover(lasting_hidden_name(kJob - 1, 5), found, kJob, old - 1));
  CHECK(is_leftover(lasting_hidden_name(kJob - 1, 5), found, kJob, old));
  CHECK_FALSE(is_leftover(".cistern-notes", found, kJob, old));
}

}  // namespace
}  // namespace cistern::fs
