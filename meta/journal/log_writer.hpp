#pragma once

#include "meta/kv/database.hpp"
#include "transport/async/blocking_pool.hpp"
#include "transport/async/waiting.hpp"

namespace cistern::meta {

// Writes the journal's rows away from the loop, so that a frozen disk holds up changes, and neither
// heartbeats nor lookups. Rows that nobody waits for go together with later ones.
class LogWriter {
 public:
  LogWriter(Loop& loop, Database& database, BlockingPool& writing, BlockingPool& syncing);

  // Someone is about to wait for the rows so far. Returns the number of their last write.
  uint64_t hurry();
  // Returns once the rows up to that write would outlast the daemon; with `sync`, the machine.
  Async<> flush(uint64_t last, bool sync);

 private:
  Task<> write();

  Database& database_;
  BlockingPool& writing_;
  BlockingPool& syncing_;
  bool is_writing_ = false;
  uint64_t awaited_ = 0;
  AsyncCondVar hurried_;
  AsyncCondVar written_;
};

}  // namespace cistern::meta
