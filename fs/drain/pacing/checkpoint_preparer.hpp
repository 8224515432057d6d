#pragma once

#include "fs/buffer/buffer.hpp"
#include "fs/drain/plan/drain.pb.h"

namespace cistern::fs {

// Gets a node ready for the burst of writes that the sequencer expects next.
class CheckpointPreparer {
 public:
  CheckpointPreparer(Cluster& cluster, Buffer& buffer, BlockingPool& disk);

  // For work that can wait: returns once no such burst is being written.
  Task<> await_calm();

 private:
  [[nodiscard]] bool is_bursting() const;
  Async<> on_forecast(const Forecast& forecast);
  Task<> make_room(uint64_t bytes, Instant begins);

  Cluster& cluster_;
  Buffer& buffer_;
  BlockingPool& disk_;
  Duration period_{};
  Duration stall_{};
  Instant begins_;
};

}  // namespace cistern::fs
