#pragma once

#include "fs/drain/losses.hpp"
#include "fs/drain/rescue_folder.hpp"
#include "fs/drain/staging.hpp"

namespace cistern {

// For a drain that can't go on: copies the undrained files to a folder of their own on the backing store,
// where they outlast the job, and at the user's word settles what becomes of them.
class Rescue {
 public:
  Rescue(Cluster& cluster, Ledger& ledger, StoreTree& tree, Staging& staging, std::string job_name);

  // In the backing directory; or, if this user can't write there, in the first below it that the job has
  // used.
  Async<> make_folder();

  // Brings the folder up to date with the last closed version of every undrained file that is not `lost`.
  Async<> copy(const Losses& losses);
  // Below the backing directory. Empty if there is none.
  [[nodiscard]] std::string folder() const { return describe_path(folder_.path()); }
  // Those, and any that turned out to be lost.
  [[nodiscard]] const std::set<FileId>& lost() const { return lost_; }

  // The drain has gone on: removes the copies that nobody has touched.
  Task<> withdraw();
  // Leaves the folder to the user.
  void forget();

  struct Settlement {
    // Records that are to stay: those of files that are still being written.
    std::set<Seq> kept;
    // Names at which the mount differs from the store.
    std::set<Place> outdated;
    size_t published = 0;
    // Paths, for people.
    std::set<std::string> lost;
    std::set<std::string> set_aside;
    std::set<std::string> dropped;
  };

  // After `copy`: gives their names to those new files and directories that can have them without replacing
  // anything, and that have nothing to do with lost files; or, without `publishes`, to none.
  Async<Settlement> settle(bool publishes);

 private:
  struct Copy {
    Seq version = 0;
    Path path;
    Entry found;
    // It is the whole file, not only the job's changes to it.
    bool whole = true;
  };

  // rescue.cpp

  [[nodiscard]] Path path_for(FileId id) const;
  Async<> copy_file(Entry version, Layout layout);
  Task<> erase(Copy copy);

  // settlement.cpp
  [[nodiscard]] std::set<FileId> find_tainted(const std::set<FileId>& lost,
                                              const std::map<FileId, Entry>& objects) const;
  Async<bool> promote(Entry top, std::vector<Entry> tree);

  Cluster& cluster_;
  Ledger& ledger_;
  StoreTree& tree_;
  Staging& staging_;
  RescueFolder folder_;
  std::map<FileId, Copy> copies_;

  std::set<FileId> lost_;
};

}  // namespace cistern
