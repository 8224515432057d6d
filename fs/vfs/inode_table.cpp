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

InodePtr InodeTable::parent(const Inode& inode) const {
  std::unique_lock lock(inode.mutex);
  const FileId id = parent_of(inode.entry);
  InodePtr kept = inode.directory && inode.directory->id == id ? inode.directory : nullptr;
  lock.unlock();
  InodePtr known = find(id);
  return known ? known : kept;
}

size_t InodeTable::size() const {
  const std::scoped_lock lock(mutex_);
  return by_node_.size();
}

std::vector<InodePtr> InodeTable::all() const {
  const std::scoped_lock lock(mutex_);
  std::vector<InodePtr> inodes;
  inodes.reserve(by_node_.size());
  for (const auto& [node, known] : by_node_) inodes.push_back(known.inode);
  return inodes;
}

Chain InodeTable::chain(const Inode& inode) const {
  Chain chain;
  const auto add = [&](const Inode& link) {
    const std::scoped_lock lock(link.mutex);
    Entry& entry = *chain.add_links() = link.entry;
    entry.mutable_content()->set_size(link.content.size());
    entry.mutable_content()->set_kept(link.content.kept().value_or(0));
  };
  add(inode);
  // Places that other nodes have changed may be outdated, and so form a loop.
  for (auto ancestor = parent(inode); ancestor; ancestor = parent(*ancestor)) {
    if (std::ranges::find(chain.links(), ancestor->id, id_of) != chain.links().end()) break;
    add(*ancestor);
  }
  return chain;
}

InodePtr InodeTable::remember(const Entry& entry) {
  InodePtr directory = entry.linked() || is_directory(entry) ? find(parent_of(entry)) : nullptr;
  for (;;) {
    std::unique_lock table_lock(mutex_);
    Known*& known = by_id_[id_of(entry)];
    if (known == nullptr) {
      const NodeId node{++last_node_};
      known = &(by_node_[node] = {std::make_shared<Inode>(node, entry)});
    }
    ++known->lookups;
    InodePtr inode = known->inode;
    table_lock.unlock();
    if (!absorb(*inode, entry)) {
      forget(inode->node, 1);
      continue;
    }
    const std::scoped_lock lock(inode->mutex);
    if (entry.linked()) move_to(inode->entry, place_of(entry));
    inode->directory.swap(directory);
    inode->name_outdated = false;
    return inode;
  }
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

InodePtr InodeTable::absorb(const Entry& entry) {
  InodePtr inode = find(id_of(entry));
  if (inode) absorb(*inode, entry);
  return inode;
}

bool InodeTable::absorb(Inode& inode, const Entry& entry) {
  std::unique_lock lock(inode.mutex);
  if (!inode.superseded && !inode.must_ignore(entry)) {
    inode.absorb(entry);
    return true;
  }
  supersede(inode, std::move(lock));
  return false;
}

void InodeTable::supersede(Inode& inode, std::unique_lock<std::mutex> inode_lock) {
  inode.superseded = true;
  inode_lock.unlock();
  const std::scoped_lock lock(mutex_);
  unindex(inode);
}

void InodeTable::unindex(const Inode& inode) {
  const auto indexed = by_id_.find(inode.id);
  if (indexed != by_id_.end() && indexed->second->inode.get() == &inode) by_id_.erase(indexed);
}

}  // namespace cistern
