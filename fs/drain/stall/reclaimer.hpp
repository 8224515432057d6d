#pragma once

#include "fs/drain/publish/open_unlinked_files.hpp"
#include "fs/replica/replica_tracker.hpp"

namespace cistern::fs {

// For a full store, at the user's word: removes there, ahead of their turn, the files that undrained records
// delete or overwrite. That breaks the drain's order, so their successors must first be safe on the nodes.
class Reclaimer {
 public:
  Reclaimer(Cluster& cluster, Journal& journal, PublishLog& log, ReplicaMap& replicas,
            ReplicaTracker& tracker, BackingTree& tree, Renamer& renamer, OpenUnlinkedFiles& unlinked_files)
      : cluster_(cluster),
        journal_(journal),
        log_(log),
        replicas_(replicas),
        tracker_(tracker),
        tree_(tree),
        renamer_(renamer),
        unlinked_files_(unlinked_files) {}

  struct Removal {
    std::set<std::string> paths;
    uint64_t bytes = 0;
  };

  [[nodiscard]] bool has_any() const { return !find_groups().empty(); }
  // Removes the oldest group. EPERM for a refusal, such as if all of them would leave
  // no room for `needed` bytes. After any other error it may be called again.
  Async<Removal> remove_next(uint64_t needed, bool with_one_copy);

 private:
  // Files that may make up one checkpoint, and so go together: all that are overwritten, or those that are
  // deleted of one directory or tree.
  struct Group {
    std::optional<Entry> tree;
    std::vector<Entry> files;
  };

  [[nodiscard]] std::vector<Entry> find_files() const;
  [[nodiscard]] std::vector<Group> find_groups() const;
  Async<> check(const std::vector<Group>& groups, uint64_t needed);
  Async<> secure_successors(bool with_one_copy);
  Async<> remove(Group group);
  Async<> rename(Entry& directory, std::string name);

  Cluster& cluster_;
  Journal& journal_;
  PublishLog& log_;
  ReplicaMap& replicas_;
  ReplicaTracker& tracker_;
  BackingTree& tree_;
  Renamer& renamer_;
  OpenUnlinkedFiles& unlinked_files_;
  // The store would not let them go, or has something else there.
  std::set<FileId> passed_over_;
};

}  // namespace cistern::fs
