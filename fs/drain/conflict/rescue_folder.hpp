#pragma once

#include "fs/drain/tree/backing_tree.hpp"

namespace cistern::fs {

// A folder of this job's in `.cistern/rescue` on the backing store, for files that can't have their names.
class RescueFolder {
 public:
  RescueFolder(BackingTree& tree, std::string job_name) : tree_(tree), job_name_(std::move(job_name)) {}

  // In the backing directory; or, if this user can't write there, in the first on `way` that they can.
  Async<> make(Path way);
  // Below the backing directory. Empty if there is none.
  [[nodiscard]] const Path& path() const { return path_; }
  // Where something goes that has this path in the mount.
  [[nodiscard]] Path path_for(const Path& in_mount) const;
  // Returns the deepest.
  Async<Entry> make_directories(Path path);

  // Removes the directories that are empty.
  Task<> prune();
  // Leaves it to the user.
  void forget();

 private:
  Async<> make_in(Path base);

  BackingTree& tree_;
  std::string job_name_;
  Path path_;
  // How many of its names were there before.
  size_t base_depth_ = 0;
  std::set<Path> directories_;
};

// For messages.
std::string describe_path(const Path& path);

}  // namespace cistern::fs
