#pragma once

#include "fs/drain/upload/staging.hpp"

namespace cistern {

// Keeps files that the job has deleted or replaced, and that are still open on some node, under hidden names
// on the backing store.
class Graveyard {
 public:
  Graveyard(Cluster& cluster, Ledger& ledger, const ReplicaMap& replicas, StoreTree& tree, Renamer& renamer,
            Staging& staging);

  // Before a burst: finds out which of the files that it takes away are open.
  Task<> prepare(const Plan& burst);
  // If the file is one of those, `keep` gives it a hidden name too, and `bury` moves it to one.
  Async<> keep(const Entry& landed);
  Async<> bury(const Entry& landed);
  // After the burst: adds the writes that it has left out, if a node needs those of another, or the
  // file has names that the job has never seen.
  Async<> complete(const Plan& burst);
  // Clears a directory that is about to be removed.
  Async<> vacate(FileId directory);

  using Openers = std::map<FileId, std::set<Rank>>;
  Task<Openers> find_open(const std::set<FileId>& files);

  [[nodiscard]] bool empty() const { return !ledger_.has_graves(); }
  // Deletes those that have been closed.
  Task<> sweep();

 private:
  [[nodiscard]] std::string name_for(FileId file) const {
    return tree_.hidden_name(StoreTree::Hiding::kGrave, raw(file));
  }

  [[nodiscard]] bool has_unseen_names(FileId orphan) const;
  [[nodiscard]] bool wants(const Entry& landed) const;
  Result<> note(Entry landed, const Place& place, const Renamer::Arrival& arrival);
  Async<> add_writes(FileId file, const Layout& patch);
  Task<> erase(Entry grave);

  Cluster& cluster_;
  Ledger& ledger_;
  const ReplicaMap& replicas_;
  StoreTree& tree_;
  Renamer& renamer_;
  Staging& staging_;
  Openers open_;
  Instant next_renewal_ = Clock::now() + kLeftoverAge / 7;
};

}  // namespace cistern
