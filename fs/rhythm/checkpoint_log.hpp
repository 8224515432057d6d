#pragma once

#include <deque>
#include <map>
#include <optional>
#include <string>

#include "meta/cluster/placement.hpp"
#include "meta/journal/entry.hpp"
#include "transport/runtime/time.hpp"

namespace cistern {

// One burst of the job's writes, and what has become of it.
struct Checkpoint {
  // From 1.
  uint64_t number = 0;
  Seq first = 0;
  Seq last = 0;
  // The first write, and the last `close`.
  Instant began;
  Instant ended;
  uint64_t bytes = 0;
  uint64_t files = 0;
  // Only while it is the latest.
  std::map<Rank, uint64_t> bytes_by_rank;
  FileId largest_file{};
  uint64_t largest_bytes = 0;
  std::string name;

  uint64_t uploaded_bytes = 0;
  std::optional<Instant> last_upload;
  std::optional<Instant> published;
  // From its start to that of the next.
  std::optional<Duration> interval;

  [[nodiscard]] Duration stall() const { return ended - began; }
  // What is deleted before its turn is published without an upload.
  [[nodiscard]] bool is_uploaded() const { return published || uploaded_bytes >= bytes; }
  // From its last `close` to the end of its upload. Empty before that, and if it had none.
  [[nodiscard]] std::optional<Duration> drain_time() const;
  // Whether it was still on its way when the next began.
  [[nodiscard]] bool is_late() const;
};

// Groups versions into checkpoints by the pauses between them, and keeps the latest.
class CheckpointLog {
 public:
  static constexpr size_t kMostKept = 1000;
  static constexpr uint64_t kLeastBytes = 1 << 20U;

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

  // `pause` ends a checkpoint.
  void note_version(const Version& version, Duration pause);
  void note_upload(Seq seq, uint64_t bytes, Instant now);

  // The oldest first.
  [[nodiscard]] const std::deque<Checkpoint>& all() const { return checkpoints_; }
  [[nodiscard]] std::deque<Checkpoint>& all() { return checkpoints_; }

 private:
  std::deque<Checkpoint> checkpoints_;
  // Writes that are too few so far to be one, or to prolong the latest.
  Checkpoint candidate_;
};

}  // namespace cistern
