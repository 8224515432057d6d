#pragma once

#include "fs/drain/stall/rescue.hpp"

namespace cistern::fs {

// Decides what becomes of the undrained changes when some are given up. Nothing that is on the backing store
// is replaced, moved or deleted, since any of it may be the last good checkpoint.
class Salvage {
 public:
  struct GiveUpResult {
    // Records that are to stay: those of files that are still being written.
    std::set<Seq> kept;
    // Names at which the mount differs from the store.
    std::set<DentryKey> outdated;
    size_t published = 0;
    // Paths, for people.
    std::set<std::string> lost;
    std::set<std::string> set_aside;
    std::set<std::string> dropped;
  };

  Salvage(Journal& journal, BackingTree& tree, Rescue& rescue)
      : journal_(journal), tree_(tree), rescue_(rescue) {}

  // After the rescue copies are made: gives their names to those new files and directories that can have them
  // without replacing anything, and that have nothing to do with lost files; or, without `publishes`, to
  // none.
  Async<GiveUpResult> settle(bool publishes);

 private:
  [[nodiscard]] std::set<FileId> find_tainted(const std::set<FileId>& lost,
                                              const std::map<FileId, Entry>& objects) const;
  Async<bool> promote(Entry top, std::vector<Entry> tree);

  Journal& journal_;
  BackingTree& tree_;
  Rescue& rescue_;
};

}  // namespace cistern::fs
