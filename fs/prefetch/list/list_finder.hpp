#pragma once

#include "fs/prefetch/list/file_list.hpp"
#include "fs/vfs/names/paths.hpp"
#include "transport/async/blocking_pool.hpp"

namespace cistern::fs {

// The lines of a list that have come to nothing.
struct Misses {
  uint64_t count = 0;
  // Of the earliest: "line 7: train/x.jpg: No such file or directory".
  std::string first;
  size_t first_index = SIZE_MAX;

  void add(const FileList& list, size_t index, const Error& error);
};

// Finds a list's files in the mount, through any symbolic links that stay inside it.
class ListFinder {
 public:
  struct Mount {
    Loop& loop;
    DirectoryClient& names;
    BlockingPool& threads;
    std::string point;
  };

  ListFinder(const Mount& mount, std::shared_ptr<const FileList> list)
      : mount_(mount), list_(std::move(list)) {}

  [[nodiscard]] const FileList& list() const { return *list_; }
  Async<AncestorChain> find(size_t index);
  // The same, and EISDIR or EINVAL for what is no regular file.
  Async<AncestorChain> find_file(size_t index);
  // Of all, without looking at the files themselves.
  Task<std::vector<PathHash>> path_hashes();

  Async<AncestorChain> follow(AncestorChain from, std::string path);

 private:
  Async<AncestorChain> find_folder(uint32_t number);

  const Mount& mount_;
  std::shared_ptr<const FileList> list_;
  std::unordered_map<uint32_t, AncestorChain> folders_;
};

}  // namespace cistern::fs
