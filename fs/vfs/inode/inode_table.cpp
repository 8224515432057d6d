#include "fs/vfs/inode/inode_table.hpp"

namespace cistern::fs {

namespace {

constexpr uint64_t kSlotReuse = uint64_t{1} << 32U;
// For an inherited inode, whose count was lost. It stays until the next daemon finds that the kernel lacks
// it.
constexpr uint64_t kUnknownLookups = uint64_t{1} << 62U;

}  // namespace

InodeTable::InodeTable(Ledger& ledger, size_t most_awake) : table_(std::in_place, ledger, most_awake) {
  // Without a mode until its first use, so that mounting never waits for the backing store.
  Entry root;
  root.set_id(raw(kRoot));
  move_to(root, {kAboveRoot, "."});
  const auto table = table_.lock();
  table->add(root).lookups = 1;
  ledger.take<InodeNote>([&](const InodeNote& known, Ledger::Note note) {
    table->inherit(known, std::move(note));
    (known.is_directory() ? inherited_.directories : inherited_.files).emplace_back(FuseIno{known.ino()});
  });
  for (Slot& slot : table->slots) {
    if (slot.lookups == 0) table->free_slots.push_back(&slot);
  }
}

void InodeTable::Table::inherit(const InodeNote& known, Ledger::Note note) {
  const size_t number = known.ino() % kSlotReuse - raw(kRootIno);
  while (slots.size() <= number) slots.push_back({.ino = FuseIno{raw(kRootIno) + slots.size()}});
  Entry entry;
  entry.set_id(known.id());
  move_to(entry, {FileId{known.parent()}, known.name()});
  entry.mutable_base()->set_identity(known.stamp());
  Slot& slot = slots[number] = {.lookups = kUnknownLookups,
                                .id = id_of(entry),
                                .ino = FuseIno{known.ino()},
                                .note = note.release(),
                                .is_inherited = true};
  if (known.is_directory()) {
    slot.inode = std::make_shared<Inode>(slot.ino, std::move(entry));
  } else {
    slot.packed = PackedInode::placeholder(std::move(entry), known);
  }
  if (const auto earlier = by_id.find(slot.id); earlier != by_id.end()) {
    use(**earlier)->state.lock()->superseded = true;
    by_id.erase(earlier);
  }
  by_id.insert(&slot);
}

InodeTable::Slot* InodeTable::Table::slot_of(FuseIno ino) {
  const size_t number = raw(ino) % kSlotReuse - raw(kRootIno);
  return number < slots.size() && slots[number].ino == ino && slots[number].lookups > 0 ? &slots[number]
                                                                                        : nullptr;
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
  if (slot.id == kRoot || !ledger.is_kept()) return slot;
  InodeNote note;
  note.set_ino(raw(slot.ino));
  note.set_id(entry.id());
  note.set_parent(entry.parent());
  note.set_name(entry.name());
  note.set_is_directory(is_directory(entry));
  if (is_file(entry)) note.set_stamp(stamp_of(entry));
  slot.note = ledger.add(note).release();
  return slot;
}

InodePtr InodeTable::Table::use(Slot& slot) {
  if (slot.inode) return slot.inode;
  note_awake(slot.ino);
  slot.inode = std::exchange(slot.packed, {}).wake(slot.ino, slot.id, ledger.read<InodeNote>(slot.note));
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
      if (const auto locked = oldest->inode->state.try_lock(); locked && PackedInode::can_keep(*locked))
        packed = PackedInode::of(*locked, ledger.read<InodeNote>(oldest->note));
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

InodePtr InodeTable::if_known(FuseIno ino) const {
  const auto table = table_.lock();
  Slot* const slot = table->slot_of(ino);
  return slot == nullptr ? nullptr : table->use(*slot);
}

InodePtr InodeTable::at(FuseIno ino) const {
  InodePtr inode = if_known(ino);
  if (!inode) throw std::out_of_range("the kernel has named an inode that it had forgotten");
  return inode;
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
    slot.is_inherited = false;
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
  if (slot->lookups == 0) forgotten = table->release(*slot);
}

void InodeTable::forget_inherited(FuseIno ino) {
  InodePtr forgotten;  // ends after the lock is released
  const auto table = table_.lock();
  if (Slot* const slot = table->slot_of(ino); slot != nullptr && slot->is_inherited)
    forgotten = table->release(*slot);
}

InodePtr InodeTable::Table::release(Slot& slot) {
  InodePtr inode = std::move(slot.inode);
  unindex(slot.id, slot.ino);
  ledger.erase(slot.note);
  slot = {.ino = FuseIno{raw(slot.ino) + kSlotReuse}};
  free_slots.push_back(&slot);
  return inode;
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
