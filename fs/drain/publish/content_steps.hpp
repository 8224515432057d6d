#pragma once

#include "fs/drain/conflict/conflict_policy.hpp"
#include "fs/drain/conflict/conflicts.hpp"
#include "fs/drain/publish/graveyard.hpp"

namespace cistern {

// The steps that change one object's content and attributes on the backing store. Each brings `landed` up to
// date.
class ContentSteps {
 public:
  ContentSteps(const Cluster& cluster, const Ledger& ledger, BurstLog& log, StoreTree& tree, Renamer& renamer,
               Staging& staging, StaleUploads& stale, Graveyard& graveyard, Conflicts& conflicts,
               const ConflictPolicy& policy)
      : cluster_(cluster),
        ledger_(ledger),
        log_(log),
        tree_(tree),
        renamer_(renamer),
        staging_(staging),
        stale_(stale),
        graveyard_(graveyard),
        conflicts_(conflicts),
        policy_(policy) {}

  // Gives an upload its name.
  Async<> put(const Step& step, Entry& landed);
  // Writes into the file where it is.
  Async<> patch(const Step& step, Entry& landed);
  Async<> set_attributes(const Entry& wanted, Entry& landed);

 private:
  Async<> finish_upload(const Step& step, const Entry& before, const Entry& landed, Entry& staged);
  Async<> join_log(const Step& step, const Entry& staged, Entry& landed);
  Async<Stamp> begin_patch(const Step& step, const Entry& landed, const Entry& found);
  Task<> note_failed_patch(const Entry& landed);
  [[nodiscard]] bool may_contest(const Step& step, const Entry& landed, const Entry& found) const;

  const Cluster& cluster_;
  const Ledger& ledger_;
  BurstLog& log_;
  StoreTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  StaleUploads& stale_;
  Graveyard& graveyard_;
  Conflicts& conflicts_;
  const ConflictPolicy& policy_;
};

}  // namespace cistern
