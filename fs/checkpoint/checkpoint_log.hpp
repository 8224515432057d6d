#pragma once

#include <deque>
#include <functional>
#include <map>
#include <vector>

#include "fs/checkpoint/period_detector.hpp"
#include "meta/cluster/placement.hpp"
#include "meta/model/entry.hpp"

namespace cistern::fs {

// One burst of the job's writes, or a part of one, and what has become of it.
struct Checkpoint {
  Seq first = 0;
  Seq last = 0;
  // The first write, and the last `close`.
  Instant began;
  Instant ended;
  uint64_t bytes = 0;
  uint64_t files = 0;
  // Only of recent ones.
  std::map<Rank, uint64_t> bytes_by_rank;
  FileId largest_file{};
  uint64_t largest_bytes = 0;

  uint64_t uploaded_bytes = 0;
  std::optional<Instant> last_upload;
  std::optional<Instant> published;
  // From its start to that of the next.
  std::optional<Duration> interval;

  void absorb(const Checkpoint& other);

  [[nodiscard]] Duration stall() const { return ended - began; }
  // What is deleted before its turn is published without an upload.
  [[nodiscard]] bool is_uploaded() const { return published || uploaded_bytes >= bytes; }
  // From its last `close` to the end of its upload. Empty before that, and if it had none.
  [[nodiscard]] std::optional<Duration> drain_time() const;
  // Whether it was still on its way when the next began.
  [[nodiscard]] bool is_late() const;
};

// Keeps the job's latest writes in parts, which short pauses separate. Only when asked does it join those
// into checkpoints, since what belongs together shows in the period, and that is found later.
class CheckpointLog {
 public:
  static constexpr size_t kMaxParts = 4000;
  static constexpr uint64_t kMinBytes = 1 << 20U;

  struct Version {
    Seq seq = 0;
    FileId file{};
    Rank origin{};
    Instant began;
    Instant ended;
    uint64_t bytes = 0;
    // Else the same file has had one just before.
    bool is_further_file = true;
  };

  // Returns whether it begins a part.
  bool note_version(const Version& version);
  void note_upload(Seq seq, uint64_t bytes, Instant now);
  void note_published(const std::function<bool(Seq first, Seq last)>& have_drained, Instant now);
  void go_by(const PeriodEstimate& estimate);

  // That which ends a checkpoint.
  [[nodiscard]] Duration pause() const { return pause_; }
  // The oldest first.
  [[nodiscard]] std::vector<Checkpoint> latest(size_t most) const;
  [[nodiscard]] uint64_t count() const;

  struct Size {
    uint64_t bytes = 0;
    std::map<Rank, uint64_t> bytes_by_rank;
  };
  // Of the next one. It errs low: too little room for it costs a short wait, and too much the dataset.
  [[nodiscard]] Size expected_size() const;

 private:
  [[nodiscard]] bool is_minor(size_t first_part, size_t end) const;
  // The first part of the burst that ends before `end`.
  [[nodiscard]] size_t start_of(size_t end) const;

  std::deque<Checkpoint> parts_;
  // Writes that are too few so far to be a part, or to prolong the latest.
  Checkpoint candidate_;
  uint64_t forgotten_ = 0;
  Duration pause_ = 2s;
  std::optional<PeriodEstimate> estimate_;
};

}  // namespace cistern::fs
