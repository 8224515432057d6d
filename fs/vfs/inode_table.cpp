#include "fs/vfs/inode_table.hpp"

namespace cistern {

InodeTable::InodeTable() {
  // Without a mode until its first use, so that mounting never waits for the backing store.
  Entry root;
  root.set_id(raw(kRoot));
  move_to(root, {kAboveRoot, "."});
  by_id_[kRoot] = &(by_node_[kRootNode] = {std::make_shared<Inode>(kRootNode, root), 1});
}

InodePtr InodeTable::at(NodeId node) const {
  const std::scoped_lock lock(mutex_);
  return by_node_.at(node).inode;
}

InodePtr InodeTable::find(FileId id) const {
  const std::scoped_lock lock(mutex_);
  const auto known = by_id_.find(id);
  return known == by_id_.end() ? nullptr : known->second->inode;
}

Chain InodeTable::chain(const Inode& inode) const {
  Chain chain;
  const auto add = [&](const Inode& link) {
    const std::scoped_lock lock(link.mutex);
    Entry& entry = *chain.add_links() = link.entry;
    entry.mutable_content()->set_size(link.content.size());
    entry.mutable_content()->set_kept(link.content.kept().value_or(0));
    return parent_of(entry);
  };
  // Places that other nodes have changed may be outdated, and so form a loop.
  for (auto ancestor = find(add(inode)); ancestor; ancestor = find(add(*ancestor))) {
    if (std::ranges::find(chain.links(), ancestor->id, id_of) != chain.links().end()) break;
  }
  return chain;
}

InodePtr InodeTable::remember(const Entry& entry) {
  std::unique_lock table_lock(mutex_);
  Known*& known = by_id_[id_of(entry)];
  if (known == nullptr) {
    const NodeId node{++last_node_};
    known = &(by_node_[node] = {std::make_shared<Inode>(node, entry)});
  }
  ++known->lookups;
  InodePtr inode = known->inode;
  table_lock.unlock();
  const std::scoped_lock lock(inode->mutex);
  inode->absorb(entry);
  inode->name_outdated = false;
  return inode;
}

void InodeTable::forget(NodeId node, uint64_t lookups) {
  InodePtr forgotten;  // ends after the lock is released
  const std::scoped_lock lock(mutex_);
  const auto known = by_node_.find(node);
  if (node == kRootNode || known == by_node_.end()) return;
  known->second.lookups -= lookups;
  if (known->second.lookups > 0) return;
  forgotten = known->second.inode;
  unindex(*forgotten);
  by_node_.erase(known);
}

InodePtr InodeTable::absorb(const Entry& entry) const {
  InodePtr inode = find(id_of(entry));
  if (!inode) return nullptr;
  const std::scoped_lock lock(inode->mutex);
  inode->absorb(entry);
  return inode;
}

void InodeTable::supersede(Inode& inode) {
  const std::scoped_lock lock(mutex_);
  unindex(inode);
}

void InodeTable::unindex(const Inode& inode) {
  const auto indexed = by_id_.find(inode.id);
  if (indexed != by_id_.end() && indexed->second->inode.get() == &inode) by_id_.erase(indexed);
}

}  // namespace cistern
