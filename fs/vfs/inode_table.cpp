#include "fs/vfs/inode_table.hpp"

namespace cistern {

namespace {

constexpr uint64_t kSlotReuse = uint64_t{1} << 32U;

}  // namespace

InodeTable::InodeTable(size_t most_awake) : most_awake_(most_awake) {
  // Without a mode until its first use, so that mounting never waits for the backing store.
  Entry root;
  root.set_id(raw(kRoot));
  move_to(root, {kAboveRoot, "."});
  add(root).lookups = 1;
}

InodeTable::Slot* InodeTable::slot_of(NodeId node) const {
  Slot& slot = slots_.at(raw(node) % kSlotReuse - raw(kRootNode));
  return slot.node == node ? &slot : nullptr;
}

InodeTable::Slot& InodeTable::add(const Entry& entry) {
  if (free_slots_.empty())
    free_slots_.push_back(&slots_.emplace_back(Slot{.node = NodeId{raw(kRootNode) + slots_.size()}}));
  Slot& slot = *free_slots_.back();
  free_slots_.pop_back();
  if (is_file(entry)) note_awake(slot.node);
  slot.id = id_of(entry);
  slot.inode = std::make_shared<Inode>(slot.node, entry);
  by_id_.insert(&slot);
  return slot;
}

InodePtr InodeTable::use(Slot& slot) const {
  if (slot.inode) return slot.inode;
  note_awake(slot.node);
  return slot.inode = std::exchange(slot.dormant, {}).wake(slot.node, slot.id);
}

// Two for one, so that the line shortens again after many files have been in use at once.
void InodeTable::note_awake(NodeId node) const {
  for (int turn = 0; turn < 2 && awake_.size() >= most_awake_; ++turn) {
    Slot* const oldest = slot_of(awake_.front());
    awake_.pop_front();
    if (oldest == nullptr) continue;
    // Only this table can give out a further pointer, so nobody can be about to use it.
    std::optional<DormantInode> dormant;
    if (oldest->inode.use_count() == 1) {
      if (const std::unique_lock lock(oldest->inode->mutex, std::try_to_lock); lock)
        dormant = DormantInode::of(*oldest->inode);
    }
    if (!dormant) {
      awake_.push_back(oldest->node);
      continue;
    }
    oldest->dormant = std::move(*dormant);
    oldest->inode.reset();
  }
  awake_.push_back(node);
}

InodePtr InodeTable::at(NodeId node) const {
  const std::scoped_lock lock(mutex_);
  Slot* const slot = slot_of(node);
  if (slot == nullptr) throw std::out_of_range("the kernel has named an inode that it had forgotten");
  return use(*slot);
}

InodePtr InodeTable::find(FileId id) const {
  const std::scoped_lock lock(mutex_);
  const auto known = by_id_.find(id);
  return known == by_id_.end() ? nullptr : use(**known);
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
  return slots_.size() - free_slots_.size();
}

void InodeTable::outdate_names() {
  std::vector<InodePtr> awake;
  std::unique_lock table_lock(mutex_);
  for (Slot& slot : slots_) {
    if (slot.lookups == 0 || slot.id == kRoot) continue;
    slot.inode ? awake.push_back(slot.inode) : slot.dormant.outdate_name();
  }
  table_lock.unlock();
  for (const InodePtr& inode : awake) {
    const std::scoped_lock lock(inode->mutex);
    inode->name_outdated = true;
  }
}

void InodeTable::for_each(const std::function<void(Inode&)>& visit) const {
  for (size_t index = 0;; ++index) {
    std::unique_lock lock(mutex_);
    if (index == slots_.size()) return;
    if (slots_[index].lookups == 0) continue;
    const InodePtr inode = use(slots_[index]);
    lock.unlock();
    visit(*inode);
  }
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
    const auto known = by_id_.find(id_of(entry));
    Slot& slot = known == by_id_.end() ? add(entry) : **known;
    ++slot.lookups;
    InodePtr inode = use(slot);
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
  Slot* const slot = slot_of(node);
  if (node == kRootNode || slot == nullptr) return;
  slot->lookups -= lookups;
  if (slot->lookups > 0) return;
  forgotten = std::move(slot->inode);
  unindex(slot->id, node);
  *slot = {.node = NodeId{raw(node) + kSlotReuse}};
  free_slots_.push_back(slot);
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
  unindex(inode.id, inode.node);
}

void InodeTable::unindex(FileId id, NodeId node) {
  const auto indexed = by_id_.find(id);
  if (indexed != by_id_.end() && (*indexed)->node == node) by_id_.erase(indexed);
}

}  // namespace cistern
