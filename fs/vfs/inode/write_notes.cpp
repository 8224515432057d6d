#include "fs/vfs/inode/write_notes.hpp"

namespace cistern::fs {

WriteNote WriteNotes::blank() const {
  WriteNote note;
  note.set_file(raw(file_));
  note.set_version(version_);
  return note;
}

void WriteNotes::note(const DirtyExtents& dirty, const Extent* written, WriteCall* append) {
  if (!ledger_.is_kept()) return;
  WriteNote note = blank();
  // So there are no more notes than extents, and a write costs about one extent. Appends, which have few,
  // move when other nodes append.
  note.set_is_whole(written == nullptr || dirty_.empty() || dirty_.size() >= dirty.patch().extent_count() ||
                    dirty.only_appends());
  if (note.is_whole()) {
    *note.mutable_patch() = dirty.patch().to_stored();
  } else {
    note.mutable_patch()->set_size(written->end());
    *note.mutable_patch()->add_extents() = to_stored(*written);
  }
  note.set_append(dirty.only_appends());
  note.set_mtime(dirty.mtime());
  if (append != nullptr) note.set_call(raw(append->id));
  Ledger::Note added = ledger_.add(note);
  if (note.is_whole()) dirty_.clear();
  dirty_.push_back(std::move(added));
  if (append == nullptr) return;
  // The next write or commit may erase that note before this one is answered.
  DoneNote done;
  done.set_call(raw(append->id));
  append->done = ledger_.add(done);
}

void WriteNotes::note_failure() {
  WriteNote note = blank();
  note.set_has_failed(true);
  failure_ = ledger_.add(note);
}

Ledger::Note WriteNotes::note_flush(uint64_t handle, Seq seq) const {
  FlushNote note;
  note.set_handle(handle);
  note.set_seq(seq);
  return seq == 0 ? Ledger::Note() : ledger_.add(note);
}

void WriteNotes::begin_commit() {
  committing_ = std::exchange(dirty_, {});
  ++version_;
}

void WriteNotes::end_commit(bool is_confirmed) {
  unconfirmed_ = is_confirmed ? Ledger::Note() : ledger_.add(blank());
  committing_.clear();
}

void WriteNotes::discard() {
  dirty_.clear();
  committing_.clear();
  unconfirmed_ = {};
  failure_ = {};
}

}  // namespace cistern::fs
