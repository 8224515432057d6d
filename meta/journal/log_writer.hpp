#pragma once

#include "meta/kv/database.hpp"
#include "transport/async/blocking_pool.hpp"
#include "transport/async/waiting.hpp"

namespace cistern::meta {

// Writes the journal's rows away from the loop, so that a frozen disk holds up changes, and neither
// heartbeats nor lookups. Rows that come while it writes go together.
class LogWriter {
 public:
  LogWriter(Loop& loop, Database& database, BlockingPool& writing, BlockingPool& syncing);

  // Returns once all rows so far would outlast the daemon; with `sync`, the machine.
  Async<> flush(bool sync);

 private:
  Task<> write();

  Database& database_;
  BlockingPool& writing_;
  BlockingPool& syncing_;
  bool is_writing_ = false;
  AsyncCondVar written_;
};

}  // namespace cistern::meta
