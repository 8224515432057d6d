#pragma once

#include <boost/unordered/unordered_flat_set.hpp>
#include <deque>

#include "fs/vfs/inode/packed_inode.hpp"

namespace cistern::fs {

// The inodes that the kernel knows. Beyond `most_awake`, files that nothing uses are packed. Thread-safe.
class InodeTable {
 public:
  // With a placeholder for each inode in the ledger.
  explicit InodeTable(Ledger& ledger, size_t most_awake = 16'384);

  // Those placeholders, which the kernel may or may not still have. Only the first call gives them.
  struct Inherited {
    std::vector<FuseIno> files;
    std::vector<FuseIno> directories;
  };
  Inherited take_inherited() { return std::exchange(inherited_, {}); }
  // For one that it has not, unless it has been looked up meanwhile.
  void forget_inherited(FuseIno ino);

  // The kernel never names an inode that it has forgotten.
  [[nodiscard]] InodePtr at(FuseIno ino) const;
  [[nodiscard]] bool has(FuseIno ino) const { return table_.lock()->slot_of(ino) != nullptr; }
  [[nodiscard]] InodePtr if_known(FuseIno ino) const;
  // Null if the kernel does not know the object.
  [[nodiscard]] InodePtr find(FileId id) const;
  [[nodiscard]] InodePtr parent(const Inode& inode) const;
  [[nodiscard]] size_t size() const;
  // Before the mount; see ImplicitHandles.
  void note_opens_unseen() { table_.lock()->are_opens_unseen = true; }
  // Until each is looked up again.
  void outdate_names();
  // One at a time, and without the lock. Those that come or go meanwhile may be left out.
  void for_each(const std::function<void(Inode&)>& visit) const;
  // The object and its ancestors, as far as they are known. The kernel holds on to an inode's ancestors.
  [[nodiscard]] AncestorChain chain(const Inode& inode) const;

  // Counts one lookup by the kernel.
  InodePtr remember(const Entry& entry);
  void forget(FuseIno ino, uint64_t lookups);
  // Updates the object's inode, if there is one.
  InodePtr absorb(const Entry& entry);
  // Supersedes it instead, and returns false, if it must stay as it is.
  bool absorb(Inode& inode, const Entry& entry);
  // The next lookup gives the object a new inode, and this one keeps its version. Releases the inode's lock.
  void supersede(const Inode& inode, Locked<InodeState> locked);

 private:
  // A node's id is the number of its slot, and above that how often the slot has been used before.
  struct Slot {
    InodePtr inode;
    PackedInode packed;
    uint64_t lookups = 0;
    FileId id{};
    FuseIno ino{};
    Ledger::Index note = 0;
    bool is_inherited = false;
  };

  // Lets a set of slots be searched by id, in a third of a map's memory.
  struct ById {
    using is_transparent = void;  // NOLINT(readability-identifier-naming)

    static FileId id_in(FileId id) { return id; }
    static FileId id_in(const Slot* slot) { return slot->id; }
    size_t operator()(const auto& key) const { return raw(id_in(key)); }
    bool operator()(const auto& one, const auto& other) const { return id_in(one) == id_in(other); }
  };

  struct Table {
    Slot* slot_of(FuseIno ino);
    Slot& add(const Entry& entry);
    InodePtr use(Slot& slot);
    void note_awake(FuseIno ino);
    void unindex(FileId id, FuseIno ino);

    void inherit(const InodeNote& known, Ledger::Note note);
    // Returns the inode, which is to end after the lock is released.
    InodePtr release(Slot& slot);

    Ledger& ledger;
    const size_t most_awake;
    std::deque<Slot> slots;
    std::vector<Slot*> free_slots;
    boost::unordered_flat_set<Slot*, ById, ById> by_id;
    // The files that are awake, oldest first, and some that have gone.
    std::deque<FuseIno> awake;
    bool are_opens_unseen = false;
  };
  mutable Synchronized<Table> table_;
  Inherited inherited_;
};

}  // namespace cistern::fs
