#pragma once

#include "meta/cluster/cluster.hpp"
#include "meta/model/entry.hpp"
#include "meta/model/journal.pb.h"

namespace cistern::meta {

// Sends this node's changes to the sequencer, so that each is made once, however often it must be sent.
class JournalClient {
 public:
  explicit JournalClient(Cluster& cluster) : cluster_(cluster) {}

  // Returns once every node sees it. After kUnreachable it may have been made or not.
  Async<Changed> submit(Change change);

 private:
  Cluster& cluster_;
  uint64_t last_request_id_ = 0;
  std::set<uint64_t> waiting_;
  // Below `waiting_.size() + free_slots_.size()`, which is how many there have been.
  std::set<uint32_t> free_slots_;
};

}  // namespace cistern::meta
