#pragma once

#include <deque>

#include "fs/drain/pacing/pacer.hpp"
#include "fs/drain/plan/plan.hpp"
#include "fs/drain/tree/backing_tree.hpp"
#include "fs/drain/tree/renamer.hpp"
#include "fs/drain/upload/scaffolds.hpp"
#include "fs/drain/upload/stale_uploads.hpp"
#include "fs/drain/upload/upload_dispatcher.hpp"
#include "fs/drain/upload/uploader.hpp"

namespace cistern::fs {

// The whole versions that are on their way to hidden names on the backing store, or waiting there. Each goes
// to a scaffold, or else to the nearest directory that exists, so that it inherits group, default ACL and
// striping.
class Staging {
 public:
  Staging(Term& term, Journal& journal, Replication& replication, PublishLog& log, BackingTree& tree,
          Renamer& renamer, StaleUploads& stale, Scaffolds& scaffolds, UploadScheduler& scheduler,
          UploadDispatcher& dispatcher, Pacer& pacer);

  // For a new sequencer: goes on with the uploads that were complete, and removes the others.
  Task<> take_over();

  // Starts, in order, the uploads that `steps` need, and tries those again that failed.
  void start(std::span<const Step> steps);
  // Waits a while for those of the versions up to `last`. Returns whether all are there, or the error of one.
  Async<bool> await(std::span<const Step> steps, Duration timeout, Seq last = UINT64_MAX);
  // The first of `plan`'s steps whose upload has failed, or null.
  [[nodiscard]] const Step* first_failure(const Plan& plan) const;
  // The hidden file, with the number of the record whose attributes it has. Uploads it first, if it has been
  // forgotten.
  Async<Entry> staged(const Step& put);
  // For one that is there, which may be in a scaffold.
  [[nodiscard]] Entry staged_as_it_is(const Step& put) const { return versions_.at(key_of(put))->staged(); }
  // Takes all uploads out of the scaffold but those that are where the puts among `build` want them.
  Async<> clear_scaffold(ScaffoldPtr scaffold, std::span<const Step> build);
  // Gives one that has a hidden name its place in a scaffold. Returns false if it has gone.
  Async<bool> move_in(const Step& put, ScaffoldPtr scaffold);
  // Its attributes have been changed.
  Result<> restate(const Step& put, const Entry& staged);
  // The hidden file has taken its name, or has vanished. That counts once `batch` is written.
  void forget(const Step& put, Batch& batch);
  // The store may only have failed to show it.
  void note_vanished(const Entry& hidden);
  // So that it is uploaded again.
  Result<> forget_vanished(const Step& put);

  // The last version of each file that is on the store already.
  [[nodiscard]] std::map<FileId, Seq> staged_versions() const;
  // Of the versions that have yet to take their names.
  [[nodiscard]] uint64_t uploaded_bytes() const;
  [[nodiscard]] const UploadThroughput& pace() const { return scheduler_.pace(); }

  // Stops and deletes the versions up to `cut` that `plan` does not need, and that no `close` may be waiting
  // for. A plan of only some files speaks only for those.
  Task<> discard_unneeded(const Plan& plan, Seq cut, const std::unordered_set<FileId>* only = nullptr);
  // Clears a directory that is about to be removed, or closed to writing.
  Async<> vacate(FileId directory);
  // For a directory that is about to be copied: what is staged in or below it will be uploaded again.
  Task<> discard_within(FileId directory);

  // The nearest that would take a hidden file; or, with `skip`, one further up.
  [[nodiscard]] Result<Entry> nearest_directory(FileId file, size_t skip = 0) const;

 private:
  // There is one for each file of a checkpoint, so its messages are kept serialised.
  struct Version {
    enum class State : uint8_t { kQueued, kUploading, kStaged, kFailed } state = State::kQueued;
    bool abandoned = false;
    Rank worker{};
    FileId file{};
    uint64_t bytes = 0;
    // That of its last attempt.
    FileId directory{};
    // Of the request that is under way.
    uint64_t number = 0;
    // Where it is, or may go.
    ScaffoldPtr scaffold;
    // The Upload while it is queued, and then the Entry.
    std::string message;
    std::unique_ptr<Error> error;

    [[nodiscard]] Entry staged() const { return parse_row<Entry>(message); }
  };
  using VersionPtr = std::shared_ptr<Version>;
  struct Queue {
    std::deque<VersionPtr> waiting;
    size_t runners = 0;
  };

  static Seq key_of(const Step& put) { return put.entry.content_seq(); }
  void add(Seq key, VersionPtr version);
  // Null if there is none.
  VersionPtr take(Seq key);
  [[nodiscard]] bool is_to_start(const Step& step) const;
  void start_build(std::span<const Step> build);
  void enqueue(const Step& put, ScaffoldPtr scaffold);
  Task<> run_queue(Queue& queue);
  Task<> upload(Version& version);
  Async<> attempt_in_scaffold(Version& version, Upload& request);
  Async<> attempt_hidden(Version& version, Upload& request, const Entry& directory);
  Async<> attempt(Version& version, Upload& request, const Entry& directory, const DentryKey& place);
  Async<> move(Version& version, DentryKey to);
  Async<> take_out_of_scaffold(Version& version);
  Async<> take_out_of_scaffolds(std::vector<VersionPtr> versions);
  Task<> discard(std::vector<Seq> keys);
  Task<> stop(std::vector<VersionPtr> versions);
  Result<> note(const Entry& upload, Batch batch = {});
  Result<> note_staged(Version& version, const Entry& staged, Batch batch = {});

  Term& term_;
  Cluster& cluster_;
  Journal& journal_;
  Replication& replication_;
  PublishLog& log_;
  BackingTree& tree_;
  Renamer& renamer_;
  StaleUploads& stale_;
  Scaffolds& scaffolds_;
  UploadScheduler& scheduler_;
  UploadDispatcher& dispatcher_;
  Pacer& pacer_;
  AsyncCondVar changed_;
  std::map<Seq, VersionPtr> versions_;
  std::multimap<FileId, Seq> keys_by_file_;
  std::map<Rank, Queue> queues_;
};

}  // namespace cistern::fs
