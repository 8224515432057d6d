#pragma once

#include "fs/drain/publish/open_unlinked_files.hpp"
#include "fs/drain/state/drain_progress.hpp"
#include "meta/sequencer/sequencer.hpp"

namespace cistern::fs {

// Keeps the journal, and with it the pause of a failover, in step with what exists and not with all that ever
// did. A pass reads all names, so it waits until the job has deleted a fair share of them. It then waits
// `delay`, for which a listing of the store may still show what has drained away.
class JournalPruner {
 public:
  JournalPruner(Term& term, Sequencer& sequencer, Journal& journal, Replication& replication,
                DrainProgress& progress, OpenUnlinkedFiles& unlinked_files, Duration delay);

 private:
  // The last record up to which no change of a name is undrained.
  [[nodiscard]] Seq drained_seq() const;
  Task<> run();
  // Returns how many rows stay.
  Async<size_t> prune(Seq horizon);
  Task<> tell_homes(std::vector<Entry> names, Seq horizon);

  Term& term_;
  Cluster& cluster_;
  Sequencer& sequencer_;
  Journal& journal_;
  Replication& replication_;
  DrainProgress& progress_;
  OpenUnlinkedFiles& unlinked_files_;
  const Duration delay_;
};

}  // namespace cistern::fs
