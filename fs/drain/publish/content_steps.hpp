#pragma once

#include "fs/drain/conflict/conflict_policy.hpp"
#include "fs/drain/conflict/conflicts.hpp"
#include "fs/drain/publish/open_unlinked_files.hpp"

namespace cistern::fs {

// The steps that change one object's content and attributes on the backing store. Each brings `published` up
// to date.
class ContentSteps {
 public:
  ContentSteps(const Cluster& cluster, const Journal& journal, PublishLog& log, BackingTree& tree,
               Renamer& renamer, Staging& staging, UploadDispatcher& dispatcher, StaleUploads& stale,
               OpenUnlinkedFiles& unlinked_files, Conflicts& conflicts, const ConflictPolicy& policy)
      : cluster_(cluster),
        journal_(journal),
        log_(log),
        tree_(tree),
        renamer_(renamer),
        staging_(staging),
        dispatcher_(dispatcher),
        stale_(stale),
        unlinked_files_(unlinked_files),
        conflicts_(conflicts),
        policy_(policy) {}

  // Gives an upload its name.
  Async<> put(const Step& step, Entry& published);
  // For a new file whose upload has its name already. Returns what is published then.
  Async<Entry> finish_in_place(const Step& step, Entry staged);
  // Writes into the file where it is.
  Async<> patch(const Step& step, Entry& published);
  Async<> set_attributes(const Entry& wanted, Entry& published);

 private:
  Async<> finish_upload(const Step& step, const Entry& before, const Entry& published, Entry& staged);
  Async<> join_log(const Step& step, const Entry& staged, Entry& published);
  Async<Fingerprint> begin_patch(const Step& step, const Entry& published, const Entry& found);
  Task<> note_failed_patch(const Entry& published);
  [[nodiscard]] bool may_contest(const Step& step, const Entry& published, const Entry& found) const;

  const Cluster& cluster_;
  const Journal& journal_;
  PublishLog& log_;
  BackingTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  UploadDispatcher& dispatcher_;
  StaleUploads& stale_;
  OpenUnlinkedFiles& unlinked_files_;
  Conflicts& conflicts_;
  const ConflictPolicy& policy_;
};

}  // namespace cistern::fs
