#pragma once

#include <list>

#include "fs/fuse/session/libfuse.hpp"
#include "transport/async/blocking_pool.hpp"
#include "transport/async/loop.hpp"

namespace cistern::fs {

// The one place where an Error becomes an errno and a line in the log.
void reply_error(fuse_req_t request, const Error& error);

// Requests that are answered from the loop, each exactly once.
//
// Once the daemon has read a request, not even SIGKILL frees its caller. So one that takes long is answered
// early if its caller is being killed, and its work then goes on unobserved.
class AsyncReplies {
 public:
  // Sends the reply. Given a null request, it only lets go of what the reply would have handed over.
  using Answer = std::move_only_function<void(fuse_req_t)>;

  // Whether the caller has had a signal, or its answer. Only a wait for a lock heeds that.
  using Interrupted = std::function<bool()>;
  using Work = std::move_only_function<Async<Answer>(const Interrupted&)>;

  explicit AsyncReplies(Loop& loop) : loop_(loop) {}

  // From any thread. An answer that copies much, or reads a disk, is sent from a thread `aside`.
  void answer(fuse_req_t request, Work work, BlockingPool* aside = nullptr);
  // Answers all that still wait with ENOTCONN. Returns once their work has ended too, or after a while.
  Task<> finish();

 private:
  struct Waiting {
    fuse_req_t request;
    Instant since;
  };

  Task<> free_dying_callers();

  Loop& loop_;
  std::list<Waiting> waiting_;
  bool watching_ = false;
  size_t replying_aside_ = 0;
};

}  // namespace cistern::fs
