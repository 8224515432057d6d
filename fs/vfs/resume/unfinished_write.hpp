#pragma once

#include "fs/buffer/buffer.hpp"
#include "fs/ledger/ledger.hpp"

namespace cistern::fs {

// What earlier daemons have noted of one file's writes.
class UnfinishedWrite {
 public:
  struct Patch {
    Layout layout;
    bool append = true;
    FileTime mtime = 0;
  };

  // In the order in which they were made. It keeps the note and its blobs for as long as it lives.
  void add(const WriteNote& known, Ledger::Note note, const Buffer& buffer);
  [[nodiscard]] bool has_failed() const { return has_failed_; }
  // All that a file with this content lacks, since a daemon may have died just after journaling some.
  [[nodiscard]] std::optional<Patch> missing_from(const Layout& content) const;

 private:
  std::map<uint64_t, Patch> versions_;
  bool has_failed_ = false;
  std::set<std::shared_ptr<Blob>> blobs_;
  std::vector<Ledger::Note> notes_;
};

}  // namespace cistern::fs
