#pragma once

#include "fs/drain/pacing/pacer.hpp"
#include "fs/drain/plan/plan.hpp"
#include "fs/drain/tree/backing_tree.hpp"
#include "fs/drain/tree/renamer.hpp"
#include "fs/drain/upload/stale_uploads.hpp"
#include "fs/drain/upload/uploader.hpp"

namespace cistern::fs {

// The whole versions that are on their way to hidden names on the backing store, or waiting there. Each goes
// to the nearest directory that exists, so that it inherits group, default ACL and striping.
class Staging {
 public:
  Staging(Term& term, Journal& journal, Replication& replication, PublishLog& log, BackingTree& tree,
          Renamer& renamer, StaleUploads& stale, UploadScheduler& scheduler, Pacer& pacer);

  // For a new sequencer: goes on with the uploads that were complete, and removes the others.
  Task<> take_over();

  // Gives it no more uploads, and returns whether it has none. A leaver keeps its lease until it hears that
  // it is out, so nothing else would keep it from writing after that.
  bool release(Rank leaver);

  // Starts, in order, the uploads that `plan` needs, and tries those again that failed.
  void start(const Plan& plan);
  // Waits a while for those of the versions up to `last`. Returns whether all are there, or the error of one.
  Async<bool> await(const Plan& plan, Duration timeout, Seq last = UINT64_MAX);
  // The first of `plan`'s steps whose upload has failed, or null.
  [[nodiscard]] const Step* first_failure(const Plan& plan) const;
  // The hidden file, with the number of the record whose attributes it has. Uploads it first, if it has been
  // forgotten.
  Async<Entry> staged(const Step& put);
  // Its attributes have been changed.
  Result<> restate(const Step& put, const Entry& staged);
  // The hidden file has taken its name, or has vanished. That counts once `batch` is written.
  void forget(const Step& put, Batch& batch);
  // The store may only have failed to show it.
  void note_vanished(const Entry& hidden);

  // The last version of each file that is on the store already.
  [[nodiscard]] std::map<FileId, Seq> staged_versions() const;
  // Of the versions that have yet to take their names.
  [[nodiscard]] uint64_t uploaded_bytes() const;
  [[nodiscard]] const UploadThroughput& pace() const { return scheduler_.pace(); }

  // Stops and deletes the versions up to `cut` that `plan` does not need, and that no `close` may be waiting
  // for.
  Task<> discard_unneeded(const Plan& plan, Seq cut);
  // Clears a directory that is about to be removed, or closed to writing.
  Async<> vacate(FileId directory);
  // For a directory that is about to be copied: what is staged in or below it will be uploaded again.
  Task<> discard_within(FileId directory);
  // Has the node that holds most of `patch` write it into a file that has been published. Returns what that
  // is then.
  Async<Entry> write_in_place(const Entry& published, const Layout& patch, bool appends = false);
  [[nodiscard]] Rank unless_released(Rank worker) const;
  // Has the node that holds most of it carry it out.
  Async<Entry> send(Upload upload, std::optional<Rank> worker = {});
  // The same for a hidden file whose directory is not in the mount.
  Async<Entry> send_outside_mount(Upload upload);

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
  Result<> note(const Entry& hidden);

  Term& term_;
  Cluster& cluster_;
  Journal& journal_;
  Replication& replication_;
  PublishLog& log_;
  BackingTree& tree_;
  Renamer& renamer_;
  StaleUploads& stale_;
  UploadScheduler& scheduler_;
  Pacer& pacer_;
  AsyncCondVar changed_;
  std::map<Seq, VersionPtr> versions_;
  std::map<Rank, Semaphore> slots_;

  uint64_t last_number_ = 0;
  // The numbers of the uploads under way, by their names.
  std::map<std::string, uint64_t> under_way_;
  std::multiset<Rank> working_;
  // With their tenure.
  std::set<std::pair<Rank, uint64_t>> released_;
};

}  // namespace cistern::fs
