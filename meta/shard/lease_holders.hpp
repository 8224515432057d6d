#pragma once

#include <set>
#include <unordered_map>

#include "meta/cluster/cluster.hpp"
#include "meta/model/entry.hpp"
#include "meta/shard/shard.pb.h"

namespace cistern::meta {

// The nodes that have had a directory's names from this one, as its home or as a relay.
class LeaseHolders {
 public:
  explicit LeaseHolders(Cluster& cluster) : cluster_(cluster) {}

  // Its kernel may keep some of them.
  void add_reader(FileId directory, Rank rank) { at(directory).readers.insert(rank); }
  void add_lessee(FileId directory, Rank rank) { at(directory).lessees.insert(rank); }
  [[nodiscard]] bool has_readers(FileId directory) const { return directories_.contains(directory); }
  void clear() { directories_.clear(); }

  // Returns once neither they nor `others` can give an answer that it outdates.
  Async<> recall(const Recall& recall, std::set<Rank> others = {});

 private:
  struct Holders {
    AsyncCondVar recalled;
    std::set<Rank> readers;
    std::set<Rank> lessees;
    bool is_recalling = false;
  };

  Holders& at(FileId directory);
  Async<> send(const Recall& recall, std::set<Rank> holders);

  Cluster& cluster_;
  std::unordered_map<FileId, std::shared_ptr<Holders>> directories_;
};

inline bool concerns_kernels(const Recall& recall) {
  return std::ranges::any_of(recall.effects(), &Effect::in_kernels);
}

}  // namespace cistern::meta
