#pragma once

#include <list>
#include <unordered_map>

#include "meta/cluster/cluster.hpp"
#include "meta/shard/directory_lease.hpp"
#include "meta/shard/lease_budget.hpp"
#include "meta/shard/lease_holders.hpp"
#include "meta/shard/lease_tree.hpp"
#include "meta/shard/listing_source.hpp"
#include "meta/shard/shard_table.hpp"
#include "transport/base/synchronized.hpp"

namespace cistern::meta {

// Whatever else on this node remembers names.
class RecallSink {
 public:
  virtual ~RecallSink() = default;
  // Returns once no outdated answer can be given. `own` says that this node made the change.
  virtual Task<> recalled(const Effect& effect, bool own) = 0;
};

// Reads any directory of the job: from a lease, or else from its home, perhaps through a relay. For a name in
// a busy directory, the journal has the last word.
class DirectoryClient {
 public:
  // From any thread: whether this node can tell by itself that the job has not touched a name.
  using IsUntouched = std::function<bool(const DentryKey&)>;

  DirectoryClient(Cluster& cluster, const ShardTable& rows, size_t fan_out, IsUntouched is_untouched);
  // Null for a name that is absent.
  using TakeEntry = std::function<void(const Entry*)>;

  void set_sink(RecallSink& sink) { sink_ = &sink; }

  Async<Entry> find(const AncestorChain& directory, const std::string& name);
  // From any thread. Returns false unless a lease answers. No recall passes while `take` runs, so it finds
  // whatever `take` has remembered. A subdirectory's times and size may be old, as kernels don't keep those.
  bool try_find(FileId directory, const std::string& name, const TakeEntry& take) const;
  // Up to `limit` entries that sort after `name`. None means that there are no more.
  // For `speculative`, see ReadNames.
  Async<std::vector<Entry>> list_after(const AncestorChain& directory, const std::string& name, size_t limit,
                                       bool speculative = false);

  // If this node holds all of the directory under a lease: its names, and when they are next to be checked.
  std::pair<std::shared_ptr<const Listing>, Instant> leased_listing(FileId directory);

  // Has the home compare one name with the backing store. Unless `forced`, a slow store is not waited for.
  Async<Entry> recheck(const AncestorChain& directory, const std::string& name, bool forced);
  // Has it look at the directory if that is due. Returns the time until it next is.
  Async<Duration> recheck_if_due(const AncestorChain& directory);
  // Has it compare all names, forced. Returns false if the job has never looked into the directory.
  Async<bool> recheck_all(const AncestorChain& directory);

  // For DirectoryRelay.
  [[nodiscard]] LeaseTree tree_of(FileId directory) const;
  Async<Page> read(ReadNames request);
  Async<Rechecked> ask_to_recheck(Recheck request);
  [[nodiscard]] bool can_pass_on(const ReadNames& request) const;
  [[nodiscard]] std::optional<Page> page_to_pass_on(const ReadNames& request) const;
  // They get the recalls that this node does.
  LeaseHolders& dependants() { return dependants_; }

 private:
  // A request on its way, and the changes that overtook its answer.
  struct Flight {
    FileId directory;
    std::vector<Entry> newer;
    bool is_overtaken = false;
  };
  using Leases = std::unordered_map<FileId, DirectoryLease>;

  // Null unless it is in force, and has the answer.
  [[nodiscard]] const DirectoryLease* lease_for(const Leases& leases, FileId directory,
                                                const std::string& name, bool exact) const;
  Async<Entry> look_up(const AncestorChain& directory, const std::string& name);
  [[nodiscard]] std::optional<Rank> relay_for(FileId directory) const;
  // Asks the home if the relay fails.
  template <class Reply, class Relayed, class Request>
  Async<Reply> ask(FileId directory, const Request& request, std::optional<Rank> relay);
  // Does nothing without one.
  template <class Work>
  void with_lease(FileId directory, const Work& work);
  void drop_lease(FileId directory);
  void drop_leases();
  void keep(FileId directory, const Page& page);
  Async<> on_recall(const Recall& recall);

  Cluster& cluster_;
  const ShardTable& rows_;
  const size_t fan_out_;
  const IsUntouched is_untouched_;
  LeaseHolders dependants_;
  RecallSink* sink_ = nullptr;
  Synchronized<Leases> leases_;
  uint64_t last_lease_ = 0;
  size_t leased_entries_ = 0;
  LeaseBudget room_;
  std::list<Flight> flights_;
};

}  // namespace cistern::meta
