#pragma once

#include <set>

#include "fs/drain/plan.hpp"
#include "fs/drain/uploader.hpp"

namespace cistern {

// The whole versions that are on their way to hidden names on the backing store, or waiting there. Each goes
// to the nearest directory that exists, so that it inherits group, default ACL and striping.
class Staging {
 public:
  struct Staged {
    FileId directory{};
    std::string name;
    // The record whose attributes it was given.
    Seq attributes_seq = 0;
    Entry found;
  };

  Staging(Cluster& cluster, const Ledger& ledger, const Backing& backing, BlockingPool& pool);

  // Starts, in order, the uploads that `plan` needs, and tries those again that failed.
  void start(const Plan& plan);
  // Waits a while for them. Returns whether all are there, or the error of one.
  Async<bool> await(const Plan& plan, Duration timeout);
  // Uploads it first, if it has been forgotten.
  Async<Staged> staged(const Step& put);
  // The hidden file has taken its name, or has vanished.
  void forget(const Step& put) { versions_.erase(key_of(put)); }

  // Stops and deletes the versions up to `cut` that `plan` does not need.
  Task<> discard_unneeded(const Plan& plan, Seq cut);
  // Clears a directory that is about to be removed, or closed to writing.
  Async<> vacate(FileId directory);
  // The directories whose times hidden files have changed since the last call.
  std::set<FileId> take_disturbed() { return std::exchange(disturbed_, {}); }

 private:
  struct Version {
    enum class State { kQueued, kUploading, kStaged, kFailed } state = State::kQueued;
    FileId file{};
    Upload upload;
    Staged staged;
    Rank worker{};
    Error error;
    bool abandoned = false;
  };
  using VersionPtr = std::shared_ptr<Version>;

  static Seq key_of(const Step& put) { return put.entry.content_seq(); }
  Task<> upload(VersionPtr version);
  Async<> attempt(Version& version, size_t skip);
  // Or, with `skip`, one further up.
  [[nodiscard]] Result<Entry> nearest_directory(FileId file, size_t skip = 0) const;
  Task<> stop(std::vector<VersionPtr> versions);
  Async<> erase(const Staged& staged);

  Cluster& cluster_;
  const Ledger& ledger_;
  const Backing& backing_;
  BlockingPool& pool_;
  Signal changed_;
  std::map<Seq, VersionPtr> versions_;
  std::map<Rank, Semaphore> slots_;
  std::set<FileId> disturbed_;
};

}  // namespace cistern
