#pragma once

#include <set>

#include "meta/journal/journal.hpp"

namespace cistern::meta {

// One pass over the journal, which erases the rows of what the job has made and deleted, and of the names
// that it has freed. It keeps those of deleted files that were on the store before, since another file in the
// same place would get the same id.
class PruningPass {
 public:
  // All changes of names up to `horizon` have drained. The files in `open` are still in use.
  PruningPass(Journal& journal, Seq horizon, std::set<FileId> open)
      : journal_(journal),
        horizon_(horizon),
        open_(std::move(open)),
        keeps_names_(knows_links_from_store(journal)) {}

  [[nodiscard]] bool is_over() const { return !next_; }
  // Goes through the next thousand rows. Returns the names that it has erased.
  Result<std::vector<Entry>> advance();
  [[nodiscard]] size_t rows_kept() const { return rows_kept_; }

 private:
  static bool knows_links_from_store(const Journal& journal);
  [[nodiscard]] bool is_needless_name(const Entry& name) const;
  [[nodiscard]] bool is_needless_object(const Entry& object) const;

  Journal& journal_;
  const Seq horizon_;
  const std::set<FileId> open_;
  // A node may go on knowing such a file by a name that it has lost, and only the row says so.
  const bool keeps_names_;
  // A key.
  std::optional<std::string> next_ = std::string();
  size_t rows_kept_ = 0;
};

}  // namespace cistern::meta
