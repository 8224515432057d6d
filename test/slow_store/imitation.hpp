#pragma once

#include <sys/stat.h>

#include <map>
#include <mutex>
#include <set>
#include <string>

namespace slow_store {

// The habits of a real store, as its documentation has them. Paths are relative to the working directory, and
// errors are negative. Thread-safe.
//
//   lustre  whole seconds; listings without types; EXDEV between projects, which are the top-level
//   directories
//           whose names start with "project"
//   beegfs  whole seconds; EBUSY for renaming an open file; links only within a directory; no extended
//   attributes nfs     each process is a client that remembers absent names until it opens or changes their
//   directory, and
//           gets ESTALE once for a file that has been replaced; every third link or rename works but reports
//           failure
class Imitation {
 public:
  // Returns false for a name that it does not know.
  bool choose(std::string_view kind);

  [[nodiscard]] bool keeps_xattrs() const { return kind_ != "beegfs"; }
  [[nodiscard]] bool lists_types() const { return kind_ != "lustre"; }
  [[nodiscard]] bool caches_by_process() const { return kind_ == "nfs"; }
  void round(timespec& time) const;

  int stat(pid_t caller, const char* path, struct stat& status);
  int before_open(pid_t caller, const char* path);
  // The caller has opened this directory, or changed a name in it.
  void refresh(pid_t caller, const std::string& directory);
  void count_open(int descriptor, int change);

  int before_link(const char* from, const char* to) const;
  int before_rename(const char* from, const char* to);
  // What a link or rename that has worked reports.
  int after_success(int lost_reply_error);

 private:
  // A process and a directory's inode.
  using View = std::pair<pid_t, ino_t>;

  static View view_of(pid_t thread, const std::string& directory);

  std::string kind_ = "plain";
  std::mutex mutex_;
  // The inode that each name had; 0 if it was absent.
  std::map<View, std::map<std::string, ino_t>> remembered_;
  std::map<ino_t, int> open_;
  size_t successes_ = 0;
};

std::string directory_of(const char* path);

}  // namespace slow_store
