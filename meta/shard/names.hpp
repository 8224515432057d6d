#pragma once

#include <list>
#include <unordered_map>

#include "meta/cluster/cluster.hpp"
#include "meta/shard/lease.hpp"

namespace cistern {

// Whatever else on this node remembers names.
class RecallSink {
 public:
  virtual ~RecallSink() = default;
  // Returns once no outdated answer can be given. `own` says that this node made the change.
  virtual Task<> recalled(const Effect& effect, bool own) = 0;
};

// Reads any directory of the job: from a lease, or else from its home.
class Names {
 public:
  explicit Names(Cluster& cluster);
  void set_sink(RecallSink& sink) { sink_ = &sink; }

  Async<Entry> find(const Chain& directory, const std::string& name);
  // Up to `limit` entries that sort after `name`. None means that there are no more.
  Async<std::vector<Entry>> list_after(const Chain& directory, const std::string& name, size_t limit);

 private:
  // A request on its way, and the changes that overtook its answer.
  struct Flight {
    FileId directory;
    std::vector<Entry> newer;
  };

  Async<Page> read(const Chain& directory, const std::string& from, size_t limit, bool exact);
  void keep(FileId directory, const Page& page);
  Async<> on_recall(const Recall& recall);

  Cluster& cluster_;
  RecallSink* sink_ = nullptr;
  uint64_t leases_epoch_ = 0;
  std::unordered_map<FileId, Lease> leases_;
  size_t leased_entries_ = 0;
  std::list<Flight> flights_;
};

}  // namespace cistern
