#include "fs/fuse/ops/async_replies.hpp"

#include <spdlog/spdlog.h>

#include <csignal>
#include <fstream>

#include "meta/cluster/cluster.hpp"

namespace cistern::fs {
namespace {

// Any fatal signal shows as a pending SIGKILL in each of the process's threads. Other signals must not end a
// call, since programs don't expect EINTR from a disk.
bool is_dying(pid_t thread) {
  std::ifstream status(fmt::format("/proc/{}/status", thread));
  for (std::string key, value; status >> key && std::getline(status, value);) {
    // One that is closing its files by now has taken its own, and only the process's is left.
    const bool is_pending = key == "SigPnd:" || key == "ShdPnd:";
    if (is_pending && (std::strtoull(value.c_str(), nullptr, 16) >> (SIGKILL - 1U) & 1U) != 0) return true;
  }
  return false;
}

}  // namespace

void reply_error(fuse_req_t request, const Error& error) {
  if (!error.message.empty()) spdlog::warn("{}", error.message);
  const int code = error.code;
  const bool internal =
      error.kind != ErrorKind::kErrno || code == EPROTO || code == EKEYREJECTED || is_network_failure(error);
  // The kernel drops a reply with one of its own codes, which NFS can leak, and takes ENOSYS to mean "never
  // ask".
  const bool unfit = code <= 0 || code >= 512 || code == ENOSYS;
  ::fuse_reply_err(request, internal || unfit ? EIO : code);
}

void AsyncReplies::answer(fuse_req_t request, Work work) {
  ++unanswered_;
  loop_.spawn([this, request, work = std::move(work),
               note = note_request(ledger_, *Request::current)]() mutable -> Task<> {
    const auto waiting = waiting_.insert(waiting_.end(), {request, Clock::now()});
    if (!std::exchange(watching_, true)) loop_.spawn([this] { return free_dying_callers(); });
    const Interrupted interrupted = [waiting] {
      return waiting->request == nullptr || ::fuse_req_interrupted(waiting->request) != 0;
    };
    auto outcome = co_await work(interrupted);
    fuse_req_t unanswered = waiting->request;
    waiting_.erase(waiting);
    --unanswered_;
    if (outcome && outcome->aside != nullptr && unanswered != nullptr) {
      ++replying_aside_;
      co_await outcome->aside->run([&] { std::exchange(outcome->send, nullptr)(unanswered); });
      --replying_aside_;
    } else if (outcome) {
      outcome->send(unanswered);
    }
    if (!outcome && unanswered != nullptr) reply_error(unanswered, outcome.error());
  });
}

Task<> AsyncReplies::free_dying_callers() {
  while (!waiting_.empty()) {
    co_await loop_.sleep(500ms);
    for (Waiting& waiting : waiting_) {
      if (waiting.request == nullptr || Clock::now() - waiting.since < 500ms) continue;
      if (is_dying(::fuse_req_ctx(waiting.request)->pid))
        ::fuse_reply_err(std::exchange(waiting.request, nullptr), EINTR);
    }
  }
  watching_ = false;
}

Task<> AsyncReplies::finish() {
  // The first pause lets in the requests that are still queued on the loop.
  const Instant deadline = Clock::now() + 1s;
  do {
    co_await loop_.sleep(1ms);
  } while (!waiting_.empty() && Clock::now() < deadline);
  for (Waiting& waiting : waiting_) {
    if (waiting.request != nullptr) ::fuse_reply_err(std::exchange(waiting.request, nullptr), ENOTCONN);
  }
  while (replying_aside_ > 0) co_await loop_.sleep(1ms);
}

}  // namespace cistern::fs
