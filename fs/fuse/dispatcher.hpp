#pragma once

#include <shared_mutex>

#include "fs/fuse/ops/operations.hpp"

namespace cistern::fs {

// Gives each request to its handler: at once, or, after a restart, once its inodes have been restored.
class Dispatcher {
 public:
  // `session` is null once the mount has stopped, and changes only under `session_mutex`.
  Dispatcher(Loop& loop, Ledger& ledger, const Vfs& vfs, fuse_session* const& session,
             std::shared_mutex& session_mutex)
      : loop_(loop), ledger_(ledger), vfs_(vfs), session_(session), session_mutex_(session_mutex) {}

  // From a thread that reads requests.
  void dispatch(const Request& request);
  // Those that earlier daemons have read and not answered. It comes before any thread reads another.
  void repeat_unanswered();

 private:
  void dispatch_later(const Request& request);
  Task<> restore_and_process(Request request);

  Loop& loop_;
  Ledger& ledger_;
  const Vfs& vfs_;
  fuse_session* const& session_;
  std::shared_mutex& session_mutex_;
};

}  // namespace cistern::fs
