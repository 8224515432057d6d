#pragma once

#include "fs/backing/link_targets.hpp"
#include "fs/drain/conflict/conflict_policy.hpp"
#include "fs/drain/conflict/conflicts.hpp"
#include "fs/drain/publish/graveyard.hpp"

namespace cistern {

// The steps that make, move and remove names on the backing store. Each brings `landed` up to date.
class NameSteps {
 public:
  NameSteps(const Cluster& cluster, Ledger& ledger, BurstLog& log, StoreTree& tree, Renamer& renamer,
            Staging& staging, Graveyard& graveyard, Conflicts& conflicts, const ConflictPolicy& policy,
            LinkTargets links)
      : cluster_(cluster),
        ledger_(ledger),
        log_(log),
        tree_(tree),
        renamer_(renamer),
        staging_(staging),
        graveyard_(graveyard),
        conflicts_(conflicts),
        policy_(policy),
        links_(std::move(links)) {}

  Async<> make(const Step& step, Entry& landed);
  Async<> link(const Step& step, Entry& landed);
  Async<> move(const Step& step, Entry& landed);
  // Takes a tree that is about to be removed out of sight.
  Async<> hide(const Step& step, Entry& landed);
  Async<> remove(const Step& step, Entry& landed);

 private:
  Async<> make_in_place(const Step& step, Entry& landed);
  Async<> take_out_of(const Entry& directory, FileId destination);
  Async<> unhide(FileId directory);
  Async<> remove_as_left(const Entry& landed);
  Async<> spare(const Step& step, const Entry& directory);
  Async<> vacate(FileId directory);

  const Cluster& cluster_;
  Ledger& ledger_;
  BurstLog& log_;
  StoreTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  Graveyard& graveyard_;
  Conflicts& conflicts_;
  const ConflictPolicy& policy_;
  LinkTargets links_;
};

}  // namespace cistern
