#pragma once

#include <set>

#include "fs/backing/backing.hpp"
#include "fs/backing/copy.hpp"
#include "fs/drain/burst_log.hpp"
#include "meta/journal/ledger.hpp"
#include "transport/runtime/blocking_pool.hpp"

namespace cistern {

// The backing store's tree as far as the drain has got, with directories known by id. It replaces only what
// the job saw there; anything else fails with EEXIST, untouched. A call that failed may be repeated.
class StoreTree {
 public:
  using Work = std::function<Result<>(const BackingFile& directory)>;
  using WorkInTwo = std::function<Result<>(const BackingFile& source, const BackingFile& destination)>;
  // What an object is under its new name, which differs if it had to be copied. Empty if it has gone.
  using Arrival = std::optional<Stamp>;

  // What a hidden name is for. An object has the same one at every attempt.
  enum class Hiding : uint64_t { kBuilt, kDoomed, kGrave, kCopy, kCopied };

  // It changes nothing without this node's lease.
  StoreTree(Cluster& cluster, Ledger& ledger, BurstLog& log, const Backing& backing, BlockingPool& pool);

  [[nodiscard]] std::string hidden_name(Hiding purpose, uint64_t object) const;

  [[nodiscard]] std::optional<Entry> present(std::optional<FileId> id) const;
  Async<> in_directory(FileId directory, Work work);
  Async<> at_path(Path path, Work work);
  Async<> between(Path from, Path to, WorkInTwo work);
  // The job may have closed a directory to itself before a change in it gets its turn. So after EACCES this
  // opens those of `directories` and their ancestors, and makes the attempt again.
  Async<> with_access(std::vector<FileId> directories, std::function<Async<>()> attempt);
  Async<> in_closed_directory(FileId directory, Work work);
  // `object` has a place and a stamp. Where the store refuses, a file is copied, and a directory gives EXDEV.
  Async<Arrival> rename(Entry object, Place to, std::optional<Entry> occupant, Stamp* as_found = nullptr);
  // The same for a file that this job has uploaded, whose random name needs no check.
  Async<Arrival> name_upload(Entry upload, Place to, std::optional<Entry> occupant);
  Async<Arrival> move_by_copy(Entry object, Place to, std::optional<Entry> occupant);
  Async<Arrival> link(Entry file, Place to);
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
  Async<Arrival> transfer(const Entry& object, const Place& to, WorkInTwo work, Stamp* as_found = nullptr);
  Async<Copies> copy(const Entry& object, const Place& to, const std::optional<Entry>& occupant);
  Task<> set_mode(FileId directory, mode_t added);

  Cluster& cluster_;
  Ledger& ledger_;
  BurstLog& log_;
  Backing backing_;
  BlockingPool& pool_;
  std::set<FileId> unsynced_;
  std::set<FileId> disturbed_;
  bool added_since_sync_ = false;
  bool probing_ = false;
};

Failure conflict();
Failure half_built_is_gone();
// Moves the object with `identity`, and replaces only `occupant`. It tells whether a rename that has reported
// failure has worked.
Result<> rename_over(const BackingFile& source, const std::string& name, uint64_t identity,
                     const BackingFile& destination, const std::string& new_name,
                     const std::optional<Entry>& occupant);
bool is_as_left(const Entry& found, const Entry& landed);
// Returns whether the name is taken, as it should be unless someone has deleted it already.
Result<bool> check_occupant(const BackingFile& directory, const std::string& name, const Entry& expected);

}  // namespace cistern
