#include "fs/vfs/inode/inode_table.hpp"

namespace cistern::fs {

namespace {

constexpr uint64_t kSlotReuse = uint64_t{1} << 32U;

}  // namespace

InodeTable::InodeTable(size_t most_awake) : table_(std::in_place, most_awake) {
  // Without a mode until its first use, so that mounting never waits for the backing store.
  Entry root;
  root.set_id(raw(kRoot));
  move_to(root, {kAboveRoot, "."});
  table_.lock()->add(root).lookups = 1;
}

InodeTable::Slot* InodeTable::Table::slot_of(FuseIno ino) {
  Slot& slot = slots.at(raw(ino) % kSlotReuse - raw(kRootIno));
  return slot.ino == ino ? &slot : nullptr;
}

InodeTable::Slot& InodeTable::Table::add(const Entry& entry) {
  if (free_slots.empty())
    free_slots.push_back(&slots.emplace_back(Slot{.ino = FuseIno{raw(kRootIno) + slots.size()}}));
  Slot& slot = *free_slots.back();
  free_slots.pop_back();
  if (is_file(entry)) note_awake(slot.ino);
  slot.id = id_of(entry);
  slot.inode = std::make_shared<Inode>(slot.ino, entry);
  slot.inode->state.lock()->may_be_open = are_opens_unseen && is_file(entry);
  by_id.insert(&slot);
  return slot;
}

InodePtr InodeTable::Table::use(Slot& slot) {
  if (slot.inode) return slot.inode;
  note_awake(slot.ino);
  slot.inode = std::exchange(slot.packed, {}).wake(slot.ino, slot.id);
  slot.inode->state.lock()->may_be_open = are_opens_unseen;
  return slot.inode;
}

// Two for one, so that the line shortens again after many files have been in use at once.
void InodeTable::Table::note_awake(FuseIno ino) {
  for (int turn = 0; turn < 2 && awake.size() >= most_awake; ++turn) {
    Slot* const oldest = slot_of(awake.front());
    awake.pop_front();
    if (oldest == nullptr) continue;
    // Only this table can give out a further pointer, so nobody can be about to use it.
    std::optional<PackedInode> packed;
    if (oldest->inode.use_count() == 1) {
      if (const auto locked = oldest->inode->state.try_lock()) packed = PackedInode::of(*locked);
    }
    if (!packed) {
      awake.push_back(oldest->ino);
      continue;
    }
    oldest->packed = std::move(*packed);
    oldest->inode.reset();
  }
  awake.push_back(ino);
}

void InodeTable::Table::unindex(FileId id, FuseIno ino) {
  const auto indexed = by_id.find(id);
  if (indexed != by_id.end() && (*indexed)->ino == ino) by_id.erase(indexed);
}

InodePtr InodeTable::at(FuseIno ino) const {
  const auto table = table_.lock();
  Slot* const slot = table->slot_of(ino);
  if (slot == nullptr) throw std::out_of_range("the kernel has named an inode that it had forgotten");
  return table->use(*slot);
}

InodePtr InodeTable::find(FileId id) const {
  const auto table = table_.lock();
  const auto known = table->by_id.find(id);
  return known == table->by_id.end() ? nullptr : table->use(**known);
}

InodePtr InodeTable::parent(const Inode& inode) const {
  auto locked = inode.state.lock();
  const FileId id = parent_of(locked->entry);
  InodePtr kept = locked->directory && locked->directory->id == id ? locked->directory : nullptr;
  locked.unlock();
  InodePtr known = find(id);
  return known ? known : kept;
}

size_t InodeTable::size() const {
  const auto table = table_.lock();
  return table->slots.size() - table->free_slots.size();
}

void InodeTable::outdate_names() {
  std::vector<InodePtr> awake;
  auto table = table_.lock();
  for (Slot& slot : table->slots) {
    if (slot.lookups == 0 || slot.id == kRoot) continue;
    slot.inode ? awake.push_back(slot.inode) : slot.packed.outdate_name();
  }
  table.unlock();
  for (const InodePtr& inode : awake) {
    const auto locked = inode->state.lock();
    locked->name_outdated = true;
  }
}

void InodeTable::for_each(const std::function<void(Inode&)>& visit) const {
  for (size_t index = 0;; ++index) {
    auto table = table_.lock();
    if (index == table->slots.size()) return;
    if (table->slots[index].lookups == 0) continue;
    const InodePtr inode = table->use(table->slots[index]);
    table.unlock();
    visit(*inode);
  }
}

AncestorChain InodeTable::chain(const Inode& inode) const {
  AncestorChain chain;
  const auto add = [&](const Inode& link) {
    const auto locked = link.state.lock();
    Entry& entry = *chain.add_links() = locked->entry;
    entry.mutable_content()->set_size(locked->content.size());
    entry.mutable_content()->set_kept(locked->content.kept().value_or(0));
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
    auto table = table_.lock();
    const auto known = table->by_id.find(id_of(entry));
    Slot& slot = known == table->by_id.end() ? table->add(entry) : **known;
    ++slot.lookups;
    InodePtr inode = table->use(slot);
    table.unlock();
    if (!absorb(*inode, entry)) {
      forget(inode->ino, 1);
      continue;
    }
    const auto locked = inode->state.lock();
    if (entry.linked()) move_to(locked->entry, dentry_of(entry));
    locked->directory.swap(directory);
    locked->name_outdated = false;
    return inode;
  }
}

void InodeTable::forget(FuseIno ino, uint64_t lookups) {
  InodePtr forgotten;  // ends after the lock is released
  const auto table = table_.lock();
  Slot* const slot = table->slot_of(ino);
  if (ino == kRootIno || slot == nullptr) return;
  slot->lookups -= lookups;
  if (slot->lookups > 0) return;
  forgotten = std::move(slot->inode);
  table->unindex(slot->id, ino);
  *slot = {.ino = FuseIno{raw(ino) + kSlotReuse}};
  table->free_slots.push_back(slot);
}

InodePtr InodeTable::absorb(const Entry& entry) {
  InodePtr inode = find(id_of(entry));
  if (inode) absorb(*inode, entry);
  return inode;
}

bool InodeTable::absorb(Inode& inode, const Entry& entry) {
  auto locked = inode.state.lock();
  if (!locked->superseded && !locked->must_ignore(entry)) {
    locked->absorb(entry);
    return true;
  }
  supersede(inode, std::move(locked));
  return false;
}

void InodeTable::supersede(const Inode& inode, Locked<InodeState> locked) {
  locked->superseded = true;
  locked.unlock();
  const auto table = table_.lock();
  table->unindex(inode.id, inode.ino);
}

}  // namespace cistern::fs
