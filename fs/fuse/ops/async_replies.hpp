#pragma once

#include <atomic>
#include <list>

#include "fs/fuse/session/request_note.hpp"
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
  struct Answer {
    template <std::invocable<fuse_req_t> Send>
    // NOLINTNEXTLINE(google-explicit-constructor)
    Answer(Send sender, BlockingPool* pool = nullptr) : send(std::move(sender)), aside(pool) {}

    // Given a null request, it only lets go of what the reply would have handed over.
    std::move_only_function<void(fuse_req_t)> send;
    // For one that copies much or reads a disk, and so is not sent from the loop.
    BlockingPool* aside;
  };

  // Whether the caller has had a signal, or its answer. Only a wait for a lock heeds that.
  using Interrupted = std::function<bool()>;
  using Work = std::move_only_function<Async<Answer>(const Interrupted&)>;

  // `unanswered` counts the requests that the loop has.
  AsyncReplies(Loop& loop, Ledger& ledger, std::atomic<size_t>& unanswered)
      : loop_(loop), ledger_(ledger), unanswered_(unanswered) {}

  // From the request's handler.
  void answer(fuse_req_t request, Work work);
  // Answers all that still wait with ENOTCONN. Returns once their work has ended too, or after a while.
  Task<> finish();

 private:
  struct Waiting {
    fuse_req_t request;
    Instant since;
  };

  Task<> free_dying_callers();

  Loop& loop_;
  Ledger& ledger_;
  std::atomic<size_t>& unanswered_;
  std::list<Waiting> waiting_;
  bool watching_ = false;
  size_t replying_aside_ = 0;
};

}  // namespace cistern::fs
