#pragma once

#include <optional>
#include <unordered_map>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"

namespace cistern::fs {

// Decides which folders are filled in the background, and how hard.
class FillTrigger {
 public:
  struct Miss {
    // The folder should be filled now.
    bool makes_busy = false;
    // No fill will help it.
    bool is_elsewhere = false;
  };

  explicit FillTrigger(bool fills) : fills_(fills) {}

  // A program waits for a small file in `folder`, or else for something else.
  Miss begin_miss(std::optional<FileId> folder) {
    if (folders_.size() > kMaxFolders)
      std::erase_if(folders_, [](const auto& item) { return !item.second.busy; });
    Miss miss{.is_elsewhere = true};
    if (folder && fills_) {
      Folder& known = folders_[*folder];
      miss.makes_busy = ++known.misses >= known.enough && !known.busy && busy_ < kMaxBusy;
      known.busy = known.busy || miss.makes_busy;
      busy_ += miss.makes_busy ? 1 : 0;
      miss.is_elsewhere = !known.busy;
    }
    ++(miss.is_elsewhere ? waiting_elsewhere_ : waiting_in_busy_);
    return miss;
  }

  void end_miss(Miss miss) { --(miss.is_elsewhere ? waiting_elsewhere_ : waiting_in_busy_); }

  // What is missed there from now on did not fit, so it takes ever more misses to try again.
  void end_fill(FileId folder) {
    Folder& known = folders_.at(folder);
    known = {.enough = 16 * known.needed, .needed = 16 * known.needed};
    --busy_;
  }

  // Each miss pays for a number of files, so a fill that nobody uses stops.
  [[nodiscard]] bool take_credit(FileId folder) {
    Folder& known = folders_.at(folder);
    if (known.filled >= kFilesPerMiss * known.misses) return false;
    ++known.filled;
    return true;
  }

  // It goes on after that name, once there have been further misses.
  void suspend_fill(FileId folder, std::string last_name) {
    Folder& known = folders_.at(folder);
    known.last_name = std::move(last_name);
    known.enough = known.misses + 1 + known.misses / 16;
    known.busy = false;
    --busy_;
  }
  [[nodiscard]] const std::string& last_name(FileId folder) const { return folders_.at(folder).last_name; }

  // How many files a fill may be fetching at once.
  [[nodiscard]] size_t width() const {
    return waiting_elsewhere_ > 0 ? 0 : kWidest - std::min(kWidest, 4 * waiting_in_busy_);
  }

 private:
  static constexpr uint64_t kFilesPerMiss = 160;
  static constexpr size_t kWidest = 32;
  static constexpr size_t kMaxFolders = 65'536;
  static constexpr size_t kMaxBusy = 4096;

  struct Folder {
    uint64_t misses = 0;
    uint64_t enough = 4;
    // For a fill from the start.
    uint64_t needed = 4;
    uint64_t filled = 0;
    std::string last_name;
    bool busy = false;
  };

  bool fills_;
  std::unordered_map<FileId, Folder> folders_;
  size_t busy_ = 0;
  size_t waiting_elsewhere_ = 0;
  size_t waiting_in_busy_ = 0;
};

}  // namespace cistern::fs
