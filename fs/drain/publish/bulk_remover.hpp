#pragma once

#include "fs/drain/publish/open_unlinked_files.hpp"

namespace cistern::fs {

// Carries out a run of deletes under one sync: in a tree that is out of sight many at once, and else in order
// and in one directory. A delete that is repeated finds nothing, and one that meets an obstacle ends the run.
class BulkRemover {
 public:
  BulkRemover(Loop& loop, const Journal& journal, PublishLog& log, BackingTree& tree,
              const OpenUnlinkedFiles& unlinked_files)
      : loop_(loop), journal_(journal), log_(log), tree_(tree), unlinked_files_(unlinked_files) {}

  // As TreeBuilder's.
  Async<size_t> perform(std::span<const Step> steps);

 private:
  struct Item {
    Entry published;
    bool is_gone = false;
  };
  struct Run {
    std::vector<Item> items;
    bool is_hidden = false;
  };

  [[nodiscard]] Run find_run(std::span<const Step> steps) const;
  // For items of one directory.
  Async<> remove(std::span<Item> items);

  Loop& loop_;
  const Journal& journal_;
  PublishLog& log_;
  BackingTree& tree_;
  const OpenUnlinkedFiles& unlinked_files_;
};

}  // namespace cistern::fs
