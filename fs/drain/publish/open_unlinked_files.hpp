#pragma once

#include "fs/drain/upload/staging.hpp"

namespace cistern::fs {

// Keeps files that the job has deleted or replaced, and that are still open on some node, under hidden names
// on the backing store.
class OpenUnlinkedFiles {
 public:
  OpenUnlinkedFiles(Cluster& cluster, Journal& journal, const ReplicaMap& replicas, BackingTree& tree,
                    Renamer& renamer, Staging& staging, UploadDispatcher& dispatcher);

  // Before a burst: finds out which of the files that it takes away are open.
  Task<> prepare(const Plan& burst);
  // If the file is one of those, `keep` gives it a hidden name too, and `hide` moves it to one.
  [[nodiscard]] bool wants(const Entry& published) const;
  Async<> keep(const Entry& published);
  Async<> hide(const Entry& published);
  // After the burst: adds the writes that it has left out, if a node needs those of another, or the
  // file has names that the job has never seen.
  Async<> complete(const Plan& burst);
  // Clears a directory that is about to be removed.
  Async<> vacate(FileId directory);

  using Openers = std::map<FileId, std::set<Rank>>;
  Task<Openers> find_open(const std::set<FileId>& files);
  Task<Openers> find_all_open();

  [[nodiscard]] bool empty() const { return !journal_.has_unlinked_names(); }
  // Deletes those that have been closed.
  Task<> sweep();

 private:
  [[nodiscard]] std::string name_for(FileId file) const {
    return tree_.hidden_name(BackingTree::Hiding::kUnlinkedName, raw(file));
  }

  [[nodiscard]] bool has_unseen_names(FileId orphan) const;

  Result<> note(Entry published, const DentryKey& place, const Renamer::Arrival& arrival);
  Async<> add_writes(FileId file, const Layout& patch);
  Task<> erase(Entry unlinked_name);
  Task<Openers> ask_all(FindOpen request);

  Cluster& cluster_;
  Journal& journal_;
  const ReplicaMap& replicas_;
  BackingTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  UploadDispatcher& dispatcher_;
  Openers open_;
  Instant next_renewal_ = Clock::now() + kLeftoverAge / 7;
};

}  // namespace cistern::fs
