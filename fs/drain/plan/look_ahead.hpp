#pragma once

#include <unordered_set>

#include "fs/layer.hpp"
#include "meta/journal/records.hpp"

namespace cistern::fs {

// Says which records must be planned again between bursts, so that a long backlog is not planned over and
// over.
class LookAhead {
 public:
  struct Changes {
    // Those that have new records or confirmations.
    std::unordered_set<FileId> files;
    // All of theirs, and all of directories.
    Records records;
  };

  // What has changed since the last call, up to the record `cut` and in about `most` files. The `files` count
  // as changed. Empty if nothing has.
  std::optional<Changes> next(const Records& pending, Seq cut, size_t most,
                              std::unordered_set<FileId> files = {});
  // The files that had an unconfirmed version at the last call.
  [[nodiscard]] auto open_files() const { return std::views::values(unconfirmed_); }

 private:
  Seq seen_ = 0;
  // The records that were unconfirmed then.
  std::map<Seq, FileId> unconfirmed_;
};

}  // namespace cistern::fs
