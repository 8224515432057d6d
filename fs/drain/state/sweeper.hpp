#pragma once

#include "fs/drain/publish/open_unlinked_files.hpp"
#include "fs/drain/state/drain_demands.hpp"

namespace cistern::fs {

// Removes the job's hidden files from the backing store once nothing needs them.
class Sweeper {
 public:
  Sweeper(DrainDemands& demands, BackingTree& tree, OpenUnlinkedFiles& unlinked_files, StaleUploads& stale,
          Scaffolds& scaffolds, Spills& spills)
      : demands_(demands),
        tree_(tree),
        unlinked_files_(unlinked_files),
        stale_(stale),
        scaffolds_(scaffolds),
        spills_(spills) {}

  void add_spills(const std::vector<BlobId>& spills) {
    unneeded_spills_.insert(unneeded_spills_.end(), spills.begin(), spills.end());
  }
  [[nodiscard]] bool has_work() const;
  [[nodiscard]] bool is_due() const { return Clock::now() >= next_sweep_ && has_work(); }
  Task<> sweep();

 private:
  DrainDemands& demands_;
  BackingTree& tree_;
  OpenUnlinkedFiles& unlinked_files_;
  StaleUploads& stale_;
  Scaffolds& scaffolds_;
  Spills& spills_;
  std::vector<BlobId> unneeded_spills_;
  Instant next_sweep_;
  bool is_sweeping_ = false;
};

}  // namespace cistern::fs
