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
  // Says that a version is complete. That goes with this node's next change, or soon, with others.
  Async<> confirm(Seq seq);

 private:
  // Those that go in one message.
  struct Confirmations {
    AsyncCondVar changed;
    Confirm request;
    bool is_carried = false;
    std::optional<Result<>> outcome;
  };

  Task<> deliver(std::shared_ptr<Confirmations> confirmations);

  Cluster& cluster_;
  std::shared_ptr<Confirmations> gathered_;
  uint64_t last_request_id_ = 0;
  std::set<uint64_t> waiting_;
  // Below `waiting_.size() + free_slots_.size()`, which is how many there have been.
  std::set<uint32_t> free_slots_;
};

}  // namespace cistern::meta
