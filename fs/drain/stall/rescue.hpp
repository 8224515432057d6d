#pragma once

#include "fs/drain/conflict/rescue_folder.hpp"
#include "fs/drain/plan/loss_report.hpp"
#include "fs/drain/upload/upload_dispatcher.hpp"

namespace cistern::fs {

// For a drain that can't go on: copies the undrained files to a folder of their own on the backing store,
// where they outlast the job.
class Rescue {
 public:
  Rescue(Cluster& cluster, Journal& journal, BackingTree& tree, UploadDispatcher& dispatcher,
         std::string job_name);

  // In the backing directory; or, if this user can't write there, in the first below it that the job has
  // used.
  Async<> make_folder();

  // Brings the folder up to date with the last closed version of every undrained file that is not `lost`.
  Async<> copy(const LossReport& losses);
  // Below the backing directory. Empty if there is none.
  [[nodiscard]] std::string folder() const { return describe_path(folder_.path()); }
  // Those, and any that turned out to be lost.
  [[nodiscard]] const std::set<FileId>& lost() const { return lost_; }

  // The drain has gone on: removes the copies that nobody has touched.
  Task<> withdraw();
  // Leaves the folder to the user.
  void forget();

  struct Copy {
    Seq version = 0;
    Path path;
    Entry found;
    // It is the whole file, not only the job's changes to it.
    bool whole = true;
  };

  // For Salvage, which takes out those that it publishes.
  std::map<FileId, Copy>& copies() { return copies_; }
  RescueFolder& location() { return folder_; }
  [[nodiscard]] Path path_for(FileId id) const;

 private:
  Async<> copy_file(Entry version, Layout layout);
  Async<> remove_unnamed();
  Task<> erase(Copy copy);

  Cluster& cluster_;
  Journal& journal_;
  BackingTree& tree_;
  UploadDispatcher& dispatcher_;
  RescueFolder folder_;
  std::map<FileId, Copy> copies_;
  // The hidden names of copies that have not got their own, and their directories.
  std::map<std::string, Path> unnamed_;

  std::set<FileId> lost_;
};

}  // namespace cistern::fs
