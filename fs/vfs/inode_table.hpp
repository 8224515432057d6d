#pragma once

#include "fs/vfs/inode.hpp"

namespace cistern {

// The inodes that the kernel knows. Thread-safe.
class InodeTable {
 public:
  InodeTable();

  // The kernel never names an inode that it has forgotten.
  [[nodiscard]] InodePtr at(NodeId node) const;
  // Null if the kernel does not know the object.
  [[nodiscard]] InodePtr find(FileId id) const;
  [[nodiscard]] InodePtr parent(const Inode& inode) const;
  [[nodiscard]] size_t size() const;
  [[nodiscard]] std::vector<InodePtr> all() const;
  // The object and its ancestors, as far as they are known. The kernel holds on to an inode's ancestors.
  [[nodiscard]] Chain chain(const Inode& inode) const;

  // Counts one lookup by the kernel.
  InodePtr remember(const Entry& entry);
  void forget(NodeId node, uint64_t lookups);
  // Updates the object's inode, if there is one.
  InodePtr absorb(const Entry& entry);
  // Supersedes it instead, and returns false, if it must stay as it is.
  bool absorb(Inode& inode, const Entry& entry);
  // The next lookup gives the object a new inode, and this one keeps its version. Releases the inode's lock.
  void supersede(Inode& inode, std::unique_lock<std::mutex> inode_lock);

 private:
  struct Known {
    InodePtr inode;
    uint64_t lookups = 0;
  };

  void unindex(const Inode& inode);

  mutable std::mutex mutex_;
  std::unordered_map<NodeId, Known> by_node_;
  std::unordered_map<FileId, Known*> by_id_;
  uint64_t last_node_ = raw(kRootNode);
};

}  // namespace cistern
