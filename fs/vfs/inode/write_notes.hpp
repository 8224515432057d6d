#pragma once

#include "fs/buffer/dirty_extents.hpp"
#include "fs/ledger/ledger.hpp"

namespace cistern::fs {

// One of the kernel's requests. It is the same when that is repeated after a restart; 0 is none.
enum class CallId : uint64_t {};

// A write, which its handler keeps until it has answered.
struct WriteCall {
  CallId id{};
  Ledger::Note done;
};

// Keeps in the ledger where a file's unjournaled bytes are, and whether it has yet to be confirmed. Used
// under the inode's lock.
class WriteNotes {
 public:
  WriteNotes(Ledger& ledger, FileId file) : ledger_(ledger), file_(file) {}

  // After each change of `dirty`, and before the program hears of it. `written` is all that has changed, if
  // it is given.
  void note(const DirtyExtents& dirty, const Extent* written = nullptr, WriteCall* append = nullptr);
  void note_failure();
  [[nodiscard]] Ledger::Note note_flush(uint64_t handle, Seq seq) const;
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
