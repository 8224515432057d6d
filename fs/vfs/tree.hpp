#pragma once

#include "fs/vfs/permissions.hpp"
#include "fs/vfs/writer.hpp"

namespace cistern {

// An inode's attributes, and what the kernel may keep of them without asking again.
struct Attributes {
  NodeId node{};
  struct stat status{};
  bool keep_name = false;
  bool keep_attributes = false;
};

struct AttributeChange {
  Change::SetAttributes fields;
  std::optional<uint64_t> size;
  // The times in `fields` are the present, which anyone who may write may set.
  bool to_now = false;
  // The handle of an ftruncate.
  HandlePtr handle;
};

// Names and attributes. Coroutines run on the loop; the other calls may come from any thread.
class Tree {
 public:
  // `shared` says that other nodes change the tree too.
  Tree(Cluster& cluster, InodeTable& inodes, Names& names, Changes& changes, Writer& writer, const User& user,
       bool shared);

  [[nodiscard]] bool shared() const { return shared_; }
  // Counts one lookup by the kernel.
  Attributes remember(const Entry& entry);
  // Empty if they must be fetched, by `attributes`.
  [[nodiscard]] std::optional<Result<Attributes>> attributes_here(const Inode& inode) const;
  Async<Attributes> attributes(InodePtr inode);
  Async<> access(InodePtr inode, unsigned wanted);
  Async<Attributes> set_attributes(InodePtr inode, AttributeChange request);

  Async<Entry> find(InodePtr directory, std::string name);
  Async<std::vector<Entry>> list_after(InodePtr directory, std::string name, size_t limit);
  // A file, a directory, or a symbolic link to `target`.
  Async<Entry> make(InodePtr directory, std::string name, mode_t mode, std::string target = {});
  Async<> remove(InodePtr directory, std::string name, bool is_directory);
  Async<> rename(InodePtr directory, std::string name, InodePtr new_directory, std::string new_name,
                 bool no_replace);

 private:
  [[nodiscard]] Attributes describe(const Inode& inode) const;
  Async<> refresh(Inode& inode);
  Async<Chain> chain_of(Inode& inode);
  Async<Chain> chain_to_change(Inode& directory);
  Async<std::optional<Entry>> find_in(const Chain& directory, const std::string& name);
  Async<> check_removable(const Chain& directory, const Entry& entry, bool as_directory);

  Cluster& cluster_;
  InodeTable& inodes_;
  Names& names_;
  Changes& changes_;
  Writer& writer_;
  const User& user_;
  bool shared_;
};

}  // namespace cistern
