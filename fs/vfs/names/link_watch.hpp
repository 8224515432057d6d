#pragma once

#include <filesystem>
#include <set>

#include "fs/vfs/inode/inode_table.hpp"
#include "meta/cluster/cluster.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// Tells the user of the first symbolic link that leads out of the mount, since nothing behind it is cached.
class LinkWatch {
 public:
  // `covered` are the directories that the job has covered, this mount's among them.
  LinkWatch(Cluster& cluster, InodeTable& inodes, BlockingPool& pool, std::filesystem::path mount_point,
            std::vector<std::string> covered);

  // From any thread, when the kernel has read it.
  void note_read(const Inode& link, const std::string& target);

 private:
  [[nodiscard]] bool is_harmless(const std::filesystem::path& end) const;
  Task<> follow(std::filesystem::path link, std::string target);

  Cluster& cluster_;
  InodeTable& inodes_;
  BlockingPool& pool_;
  const std::filesystem::path mount_point_;
  // Where a link may lead without a word.
  std::vector<std::string> harmless_;
  std::atomic<bool> has_told_ = false;
  std::set<std::string> followed_;
};

}  // namespace cistern::fs
