#pragma once

#include "fs/vfs/coherence/kept_attributes.hpp"
#include "fs/vfs/write/writer.hpp"

namespace cistern::fs {

// An inode's attributes, and for how long the kernel may keep them and its name without asking again.
struct Status {
  FuseIno ino{};
  struct stat stat{};
  Duration keep_name{};
  Duration keep_attributes{};
};

struct AttributeChange {
  Change::SetAttributes fields;
  std::optional<uint64_t> size;
  // The times in `fields` are the present, which anyone who may write may set.
  bool to_now = false;
  // The handle of an ftruncate.
  HandlePtr handle;
};

// Mode, owner, size and times. Coroutines run on the loop; the other calls may come from any thread.
class Attributes {
 public:
  Attributes(InodeTable& inodes, Revalidator& revalidator, KeptAttributes& kept_attributes,
             MutationClient& changes, Writer& writer, Committer& committer, const User& user,
             const Settings& settings);

  // Counts one lookup by the kernel.
  Status remember(const Entry& entry);
  Status as_known(Inode& inode);
  // Empty if they must be fetched, by `get`.
  [[nodiscard]] std::optional<Result<Status>> try_get(Inode& inode);
  Async<Status> get(InodePtr inode);
  // False if `access` must decide.
  [[nodiscard]] bool surely_grants(const Inode& inode, unsigned wanted) const;
  Async<> access(InodePtr inode, unsigned wanted);
  Async<Status> set(InodePtr inode, AttributeChange request);
  // Journals a change that has been checked.
  Async<> submit(InodePtr inode, Change::SetAttributes fields);

 private:
  [[nodiscard]] Status describe(FuseIno ino, const InodeState& inode, Duration until_check) const;

  InodeTable& inodes_;
  Revalidator& revalidator_;
  KeptAttributes& kept_attributes_;
  MutationClient& changes_;
  Writer& writer_;
  Committer& committer_;
  const User& user_;
  const Settings& settings_;
};

}  // namespace cistern::fs
