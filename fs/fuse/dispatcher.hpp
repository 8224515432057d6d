#pragma once

#include "fs/fuse/ops/operations.hpp"

namespace cistern::fs {

// Gives each request to its handler: at once, or, after a restart, once its inodes have been restored.
class Dispatcher {
 public:
  Dispatcher(Loop& loop, Ledger& ledger, const Vfs& vfs, fuse_session* session)
      : loop_(loop), ledger_(ledger), vfs_(vfs), session_(session) {}

  // From a thread that reads requests.
  void dispatch(const Request& request);
  // Those that earlier daemons have read and not answered. It comes before any thread reads another.
  void repeat_unanswered();
  // Returns once it no longer uses the session, whose end fails the requests that still wait.
  Task<> finish();

 private:
  void dispatch_later(const Request& request);
  Task<> restore_and_process(Request request, std::optional<uint64_t> release);

  Loop& loop_;
  Ledger& ledger_;
  const Vfs& vfs_;
  fuse_session* const session_;
  size_t processing_ = 0;
  bool is_finished_ = false;
};

}  // namespace cistern::fs
