#pragma once

#include <cstddef>
#include <set>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Finds the fewest streams at which the backing store is at its fastest, by trying more and fewer than the
// best so far. The store is shared, and changes, so it never stops for good.
class ConcurrencyTuner {
 public:
  static constexpr size_t kMaxStreams = 16'384;

  explicit ConcurrencyTuner(size_t first_guess);

  // How many to use now.
  [[nodiscard]] size_t streams() const { return streams_at(trying_); }
  [[nodiscard]] size_t best() const { return streams_at(best_); }

  // Some streams, begun under the present number, have done `work` in a time that is summed over them.
  // `busy` is how many the job has used meanwhile.
  void note(double work, Duration stream_time, size_t busy);
  // Other files may need more streams than the last did, so that is tried at once.
  void note_new_backlog();
  // Only work that was begun under its present value is to be noted.
  [[nodiscard]] uint64_t trial() const { return trial_; }

 private:
  // Rungs are 1, 2, 3, 4, 6, 8, 12 and so on.
  static size_t streams_at(int rung);
  void conclude(double speed);
  // `stride` goes first, if it is not 0.
  void try_next(int stride);

  int best_ = 0;
  int trying_ = 0;
  // At `best_`, and the most since that was last measured by itself.
  double speed_ = 0;
  double top_speed_ = 0;
  // Since the last rest.
  std::set<int> tried_;
  size_t rests_left_ = 1;
  size_t rests_ = 0;

  uint64_t trial_ = 0;
  // The first streams under a new number still meet the store as it was under the last.
  bool is_warm_ = false;
  bool had_changed_ = false;
  bool speed_is_old_ = false;
  double work_ = 0;
  Duration busy_time_{};
  Duration idle_time_{};
};

}  // namespace cistern::fs
