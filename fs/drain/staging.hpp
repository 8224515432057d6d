#pragma once

#include "fs/drain/plan.hpp"
#include "fs/drain/store_tree.hpp"
#include "fs/drain/uploader.hpp"

namespace cistern {

// The whole versions that are on their way to hidden names on the backing store, or waiting there. Each goes
// to the nearest directory that exists, so that it inherits group, default ACL and striping.
class Staging {
 public:
  Staging(Cluster& cluster, const Ledger& ledger, StoreTree& tree);

  // Starts, in order, the uploads that `plan` needs, and tries those again that failed.
  void start(const Plan& plan);
  // Waits a while for them. Returns whether all are there, or the error of one.
  Async<bool> await(const Plan& plan, Duration timeout);
  // The hidden file, with the number of the record whose attributes it has. Uploads it first, if it has been
  // forgotten.
  Async<Entry> staged(const Step& put);
  // The hidden file has taken its name, or has vanished.
  void forget(const Step& put) { versions_.erase(key_of(put)); }

  // Stops and deletes the versions up to `cut` that `plan` does not need.
  Task<> discard_unneeded(const Plan& plan, Seq cut);
  // Clears a directory that is about to be removed, or closed to writing.
  Async<> vacate(FileId directory);
  // For a directory that is about to be copied: what is staged in or below it will be uploaded again.
  Task<> discard_within(FileId directory);
  // Has the node that holds most of `patch` write it into a file that has landed. Returns what that is then.
  Async<Entry> write_in_place(const Entry& landed, const Layout& patch);
  // The nearest that would take a hidden file; or, with `skip`, one further up.
  [[nodiscard]] Result<Entry> nearest_directory(FileId file, size_t skip = 0) const;

 private:
  struct Version {
    enum class State { kQueued, kUploading, kStaged, kFailed } state = State::kQueued;
    FileId file{};
    Upload upload;
    Entry staged;
    Rank worker{};
    Error error;
    bool abandoned = false;
  };
  using VersionPtr = std::shared_ptr<Version>;

  static Seq key_of(const Step& put) { return put.entry.content_seq(); }
  Task<> upload(VersionPtr version);
  Async<> attempt(Version& version, size_t skip);
  Task<> discard_if(std::function<bool(Seq, const Version&)> unneeded);
  Task<> stop(std::vector<VersionPtr> versions);
  Async<> erase(const Entry& staged);

  Cluster& cluster_;
  const Ledger& ledger_;
  StoreTree& tree_;
  Signal changed_;
  std::map<Seq, VersionPtr> versions_;
  std::map<Rank, Semaphore> slots_;
};

}  // namespace cistern
