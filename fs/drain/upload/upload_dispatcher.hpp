#pragma once

#include "fs/drain/pacing/pacer.hpp"
#include "fs/drain/tree/backing_tree.hpp"
#include "fs/drain/upload/stale_uploads.hpp"
#include "meta/journal/replication.hpp"

namespace cistern::fs {

// Has nodes write to the backing store, each once the scheduler has granted it.
class UploadDispatcher {
 public:
  UploadDispatcher(Term& term, const Journal& journal, Replication& replication, BackingTree& tree,
                   StaleUploads& stale, UploadScheduler& scheduler, Pacer& pacer)
      : term_(term),
        cluster_(term.cluster()),
        journal_(journal),
        replication_(replication),
        tree_(tree),
        stale_(stale),
        scheduler_(scheduler),
        pacer_(pacer) {}

  // Gives it no more uploads, and returns whether it has none. A leaver keeps its lease until it hears that
  // it is out, so nothing else would keep it from writing after that.
  bool release(Rank leaver);
  [[nodiscard]] Rank unless_released(Rank worker) const;

  // Has the node that holds most of `patch` write it into a file that has been published. Returns what that
  // is then.
  Async<Entry> write_in_place(const Entry& published, const Layout& patch, bool appends = false);
  // The same for a hidden file whose directory is not in the mount.
  Async<Entry> send_outside_mount(Upload upload);

  // For one that may have to be stopped.
  uint64_t next_number() { return ++last_number_; }
  Async<Entry> send_as(uint64_t number, Upload upload, Rank worker);
  Task<> cancel(uint64_t number, Rank worker);

 private:
  Async<Entry> send(Upload upload);

  Term& term_;
  Cluster& cluster_;
  const Journal& journal_;
  Replication& replication_;
  BackingTree& tree_;
  StaleUploads& stale_;
  UploadScheduler& scheduler_;
  Pacer& pacer_;
  uint64_t last_number_ = 0;
  std::multiset<Rank> working_;
  // With their tenure.
  std::set<std::pair<Rank, uint64_t>> released_;
};

}  // namespace cistern::fs
