#pragma once

#include <set>

#include "fs/backing/backing.hpp"
#include "meta/cluster/cluster.hpp"
#include "meta/journal/journal.hpp"
#include "meta/sequencer/term.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// The backing store's tree as far as the drain has got, with directories known by id. A call that failed may
// be repeated.
class BackingTree {
 public:
  using Work = std::function<Result<>(const BackingFile& directory)>;
  using WorkInTwo = std::function<Result<>(const BackingFile& source, const BackingFile& destination)>;

  // What a hidden name is for. An object has the same one at every attempt.
  enum class Hiding : uint64_t { kBuilt, kDoomed, kUnlinkedName, kCopy, kCopied };

  // Of the calls that need no order.
  static constexpr size_t kCallsAtOnce = 8;

  // It changes nothing without this node's lease.
  BackingTree(Term& term, Journal& journal, const Backing& backing, BlockingPool& pool);

  [[nodiscard]] std::string hidden_name(Hiding purpose, uint64_t object) const;

  [[nodiscard]] std::optional<Entry> present(std::optional<FileId> id) const;
  [[nodiscard]] const Backing& backing() const { return backing_; }

  Async<> in_directory(FileId directory, Work work);
  Async<> at_path(Path path, Work work);
  Async<> between(Path from, Path to, WorkInTwo work);
  // The job may have closed a directory to itself before a change in it gets its turn. So after EACCES this
  // opens those of `directories` and their ancestors, and makes the attempt again.
  Async<> with_access(std::vector<FileId> directories, std::function<Async<>()> attempt);
  Async<> in_closed_directory(FileId directory, Work work);

  // Makes a directory again that someone else has deleted.
  Async<> restore(FileId directory);

  // How long the oldest call of this node on the store has been under way.
  [[nodiscard]] Duration longest_call() const { return pool_.longest_wait(); }

  Async<struct statvfs> space();
  // Makes a call in the background, so that `longest_call` shows a store that hangs on other nodes too.
  void probe();

  void note_addition(FileId directory);
  void note_change(FileId directory);
  // A hidden file has changed its time.
  void note_disturbance(FileId directory) { disturbed_.insert(directory); }
  // A successor must be durable before its predecessor goes.
  Async<> sync_additions();
  // Gives directories the times that the job saw, and makes all changes durable.
  Async<> finish(const std::map<FileId, FileTime>& directory_times);
  // All directories that have changed.
  Async<> sync();

 private:
  Task<> set_mode(FileId directory, mode_t added);
  // Returns what has come of each.
  Task<std::vector<Result<>>> in_each(const std::set<FileId>& directories,
                                      std::function<Work(FileId)> work_for);

  Term& term_;
  Cluster& cluster_;
  Journal& journal_;

  Backing backing_;
  BlockingPool& pool_;
  std::set<FileId> unsynced_;
  std::set<FileId> disturbed_;
  bool added_since_sync_ = false;
  bool probing_ = false;
};

}  // namespace cistern::fs
