#pragma once

#include <set>
#include <span>
#include <unordered_map>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"

namespace cistern::fs {

// Looks ahead through a burst's records, and says which of them need never reach the backing store.
class LivenessAnalysis {
 public:
  LivenessAnalysis(std::span<const Record* const> records, bool as_if_behind);

  // Whether so much is outdated already that replaying all of it would let the backlog grow.
  [[nodiscard]] bool behind() const { return behind_; }
  [[nodiscard]] bool dies(FileId id) const { return lives_.at(id).death.has_value(); }
  [[nodiscard]] bool linked(FileId id) const { return lives_.at(id).linked; }
  // Its versions are left out.
  [[nodiscard]] bool skipped(FileId id) const { return lives_.at(id).skipped; }
  // It is made and deleted within the burst, and all its records are left out.
  [[nodiscard]] bool never_appears(FileId id) const { return skipped(id) && lives_.at(id).born; }

  // The next confirmed version of the same file after the record at `index`.
  [[nodiscard]] std::optional<size_t> next_version(size_t index) const;
  // Whether a record lies between that may rely on the state at `from`: another object's, or a rename.
  [[nodiscard]] bool relied_on(FileId id, size_t from, size_t to) const;

 private:
  struct Life {
    bool born = false;
    bool replaces = false;
    bool skipped = false;
    // Other names depend on what happens under this one, so nothing is left out.
    bool linked = false;

    std::optional<size_t> death;
    std::vector<size_t> records;
    std::vector<size_t> versions;
  };

  void trace_lives();
  void weigh_backlog();
  [[nodiscard]] bool may_rely_on_others(const Record& record) const;
  void count_relying();
  void show_noticed();
  void show_needed_directories();

  std::span<const Record* const> records_;
  std::unordered_map<FileId, Life> lives_;
  // How many records before each index may rely on others.
  std::vector<size_t> relying_before_;
  std::vector<size_t> logs_before_;
  bool behind_ = false;
};

}  // namespace cistern::fs
