#pragma once

#include <boost/unordered/unordered_flat_map.hpp>
#include <deque>
#include <map>

#include "fs/layer.hpp"
#include "meta/model/entry.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Decides how far the journal may be published. Any prefix is consistent; this picks one that does not end in
// the middle of a checkpoint, for frameworks that write no marker.
//
// A *run* is activity in one directory, or in the job as a whole, with no long pause. A cut never splits one,
// unless it has gone on for too long to be a checkpoint.
class BurstCutter {
 public:
  // The pause that ends a run, and the length from which it may be split.
  static constexpr Duration kPause = 2s;
  static constexpr Duration kLongest = 30s;
  // Well within the time that a scheduler leaves between its warning and the kill.
  static constexpr Duration kLongestInAHurry = 10s;
  // The same for the run that makes a directory.
  static constexpr Duration kPauseInNewDirectory = 30s;
  static constexpr Duration kLongestInNewDirectory = 5min;
  // A name with more records than this in one run is a progress file or a database's journal.
  static constexpr int kMaxRecordsOfOneName = 6;

  void note(const Record& record, Instant now);
  // Open files are being written there.
  void note_writing(FileId directory, Instant now);

  // While the job may be killed soon, a new directory gets no longer pause than anything else, and other runs
  // are split sooner.
  void set_hurried(bool hurried) { hurried_ = hurried; }

  Seq cut(Instant now);
  // For a full buffer: all but the newest directory that may be incomplete.
  [[nodiscard]] Seq cut_for_space() const;
  void forget_up_to(Seq published);

 private:
  struct Run {
    Seq first = 0;
    Seq last = 0;
    Instant began;
    Instant active;
    bool new_directory = false;
    bool completed = false;
    bool endless = false;
    bool has_removals = false;
    // It is over but for its pause, and must stay whole.
    bool directory_removed = false;
    uint64_t bytes = 0;
    // By the name's hash.
    boost::unordered_flat_map<size_t, int> records_by_name;
  };
  struct Ended {
    Seq last;
    Instant began;
  };

  [[nodiscard]] bool is_over(const Run& run, Instant now) const;
  [[nodiscard]] bool may_split(const Run& run, Instant now) const;
  bool is_repetitive(Run& run, const std::string& name) const;
  Run& run_in(FileId directory, Instant now);
  void restart(Run& run, Instant now);
  static void complete(Run& run, Instant now);
  void end(const Run& run);
  void note_removal(const Entry& removed, Instant now);

  bool hurried_ = false;
  Seq last_seq_ = 0;
  Seq aged_seq_ = 0;
  std::deque<std::pair<Seq, Instant>> young_;
  std::map<FileId, Run> runs_;
  std::multimap<Seq, Ended, std::greater<>> ended_;  // by first record
};

}  // namespace cistern::fs
