#pragma once

#include <boost/container/small_vector.hpp>
#include <set>

#include <unordered_map>

#include "fs/layer.hpp"
#include "meta/journal/records.hpp"

namespace cistern::fs {

// Looks ahead through a burst's records, and says which of them need never reach the backing store.
class LivenessAnalysis {
 public:
  LivenessAnalysis(const Records& pending, Seq cut, bool as_if_behind);

  [[nodiscard]] size_t records() const { return events_.size(); }
  // Whether so much is outdated already that replaying all of it would let the backlog grow.
  [[nodiscard]] bool behind() const { return behind_; }
  [[nodiscard]] bool dies(FileId id) const { return lives_.at(id).death.has_value(); }
  [[nodiscard]] bool linked(FileId id) const { return lives_.at(id).linked; }
  // Its versions are left out.
  [[nodiscard]] bool skipped(FileId id) const { return lives_.at(id).skipped; }
  // It is made and deleted within the burst, and all its records are left out.
  [[nodiscard]] bool never_appears(FileId id) const { return skipped(id) && lives_.at(id).born; }

  [[nodiscard]] bool is_last_of(FileId id, size_t index) const {
    return lives_.at(id).records.back() == index;
  }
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
    boost::container::small_vector<uint32_t, 2> records;
    boost::container::small_vector<uint32_t, 2> versions;
  };
  // All that matters here of a record.
  struct Event {
    FileId id;
    FileId parent;
    FileId old_parent;
    uint64_t bytes;
    Record::Kind kind;
    bool is_file;
    bool confirmed;
    bool background;
  };

  void trace(const Record& record);
  void weigh_backlog();
  [[nodiscard]] bool may_rely_on_others(const Event& event) const;
  void count_relying();
  void show_noticed();
  void show_needed_directories();

  std::vector<Event> events_;
  std::unordered_map<FileId, Life> lives_;
  // How many records before each index may rely on others.
  std::vector<size_t> relying_before_;
  std::vector<size_t> logs_before_;
  bool behind_ = false;
};

}  // namespace cistern::fs
