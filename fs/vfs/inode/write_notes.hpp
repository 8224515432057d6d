#pragma once

#include "fs/buffer/dirty_extents.hpp"
#include "fs/ledger/ledger.hpp"

namespace cistern::fs {

// Keeps in the ledger where a file's unjournaled bytes are, and whether it has yet to be confirmed. Used
// under the inode's lock.
class WriteNotes {
 public:
  WriteNotes(Ledger& ledger, FileId file) : ledger_(ledger), file_(file) {}

  // After each change of `dirty`, and before the program hears of it. `written` is all that has changed, if
  // it is given.
  void note(const DirtyExtents& dirty, const Extent* written = nullptr, uint64_t request = 0);
  void note_failure();
  // Around the journaling of what has been noted so far.
  void begin_commit();
  void end_commit(bool is_confirmed);
  void note_confirmed() { unconfirmed_ = {}; }
  void discard();

 private:
  [[nodiscard]] WriteNote blank() const;

  Ledger& ledger_;
  FileId file_;
  // Larger than those of earlier daemons.
  uint64_t version_ = ledger_.predecessors() << 32U;
  std::vector<Ledger::Note> dirty_;
  std::vector<Ledger::Note> committing_;
  Ledger::Note unconfirmed_;
  Ledger::Note failure_;
};

}  // namespace cistern::fs
