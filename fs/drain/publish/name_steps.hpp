#pragma once

#include "fs/backing/link_targets.hpp"
#include "fs/drain/conflict/conflict_policy.hpp"
#include "fs/drain/conflict/conflicts.hpp"
#include "fs/drain/publish/open_unlinked_files.hpp"

namespace cistern::fs {

// The steps that make, move and remove names on the backing store. Each brings `published` up to date.
class NameSteps {
 public:
  NameSteps(const Cluster& cluster, Journal& journal, PublishLog& log, BackingTree& tree, Renamer& renamer,
            Staging& staging, OpenUnlinkedFiles& unlinked_files, Conflicts& conflicts,
            const ConflictPolicy& policy, LinkTargets links)
      : cluster_(cluster),
        journal_(journal),
        log_(log),
        tree_(tree),
        renamer_(renamer),
        staging_(staging),
        unlinked_files_(unlinked_files),
        conflicts_(conflicts),
        policy_(policy),
        links_(std::move(links)) {}

  Async<> make(const Step& step, Entry& published);
  Async<> link(const Step& step, Entry& published);
  Async<> move(const Step& step, Entry& published);
  // Takes a tree that is about to be removed out of sight.
  Async<> hide(const Step& step, Entry& published);
  Async<> remove(const Step& step, Entry& published);

 private:
  Async<> make_in_place(const Step& step, Entry& published);
  Async<> take_out_of(const Entry& directory, FileId destination);
  Async<> unhide(FileId directory);
  Async<> remove_as_left(const Entry& published);
  Async<> spare(const Step& step, const Entry& directory);
  Async<> vacate(FileId directory);

  const Cluster& cluster_;
  Journal& journal_;
  PublishLog& log_;
  BackingTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  OpenUnlinkedFiles& unlinked_files_;
  Conflicts& conflicts_;
  const ConflictPolicy& policy_;
  LinkTargets links_;
};

}  // namespace cistern::fs
