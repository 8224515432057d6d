#pragma once

#include <unordered_set>

#include "fs/drain/plan/plan.hpp"
#include "fs/drain/tree/backing_tree.hpp"
#include "fs/drain/upload/stale_uploads.hpp"
#include "transport/async/single_flight.hpp"

namespace cistern::fs {

// A hidden directory on the store, beside where a new one is to be. The files of that one's plain build are
// uploaded into it under their own names, so that they need no rename.
struct Scaffold {
  struct Directory {
    // The journal knows it by this id until the build is done, so that nothing takes it for published.
    FileId stand_in;
    Entry wanted;
    bool has_name = false;
    bool is_made = false;
  };

  FileId top;
  // The directory that holds it.
  FileId base;
  // By the ids of those that they are to become.
  std::map<FileId, Directory> directories;
  // None is given out twice, so a name that is there has the version that was uploaded to it.
  std::unordered_set<uint64_t> used_names;
  bool takes_uploads = true;
  bool may_be_built = true;

  // Where a file that is to have this place would be.
  [[nodiscard]] DentryKey place_for(const Entry& entry) const {
    return {directories.at(parent_of(entry)).stand_in, entry.name()};
  }
};

// It is removed once nothing holds one of these.
using ScaffoldPtr = std::shared_ptr<Scaffold>;

class Scaffolds {
 public:
  Scaffolds(Term& term, Journal& journal, Replication& replication, BackingTree& tree, StaleUploads& stale)
      : term_(term),
        journal_(journal),
        replication_(replication),
        tree_(tree),
        stale_(stale),
        making_(term.loop()) {}

  // For a new sequencer. Returns them by the stand-ins of their directories.
  std::map<FileId, ScaffoldPtr> take_over();

  // For a plain build. Null if its directory has no place on the store yet. Nothing is made there so far.
  ScaffoldPtr plan(std::span<const Step> build);
  [[nodiscard]] ScaffoldPtr find(FileId top) const {
    return by_top_.contains(top) ? by_top_.at(top) : nullptr;
  }
  // Whether that file may be uploaded to its place.
  static bool reserve_name(Scaffold& scaffold, const Entry& entry);
  // With those above it.
  Async<> make(ScaffoldPtr scaffold, FileId directory);
  // All of its directories but these.
  Async<> remove_others(Scaffold& scaffold, const std::set<FileId>& directories);
  // It has become the hidden directory of its build. That counts once `batch` is written.
  void forget(const Scaffold& scaffold, Batch& batch);

  // Those in a directory take no further uploads.
  void close_in(FileId directory);
  [[nodiscard]] bool has_any_in(FileId directory) const;
  [[nodiscard]] bool has_unused() const;
  // Those that can't be removed yet stay.
  Task<> remove_unused();

 private:
  [[nodiscard]] bool may_hold_scaffold(FileId directory) const;
  Async<> make_now(ScaffoldPtr scaffold, FileId directory);
  Result<> note(const Entry& row);
  Async<> remove_from_store(FileId stand_in);
  static void erase_rows(const Scaffold::Directory& directory, Batch& batch);

  Term& term_;
  Journal& journal_;
  Replication& replication_;
  BackingTree& tree_;
  StaleUploads& stale_;
  std::map<FileId, ScaffoldPtr> by_top_;
  std::vector<ScaffoldPtr> unused_;
  SingleFlight<FileId, Result<>> making_;
};

}  // namespace cistern::fs
