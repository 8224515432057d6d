#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <thread>
#include <vector>

#include "fs/fuse/session/libfuse.hpp"
#include "fs/fuse/session/releases.hpp"
#include "transport/base/synchronized.hpp"
#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

// The threads that read and answer the kernel's requests.
//
// Waking a thread costs more than most requests do. So one thread listens, staying awake briefly after each
// request, and answers what it reads. It calls on another only before a read or a large write, and only if
// further requests are waiting. While requests keep coming, one more looks in now and then, in case a call is
// slow. A thread is added whenever all are busy, so that calls that a frozen disk holds keep no others
// waiting.
class RequestThreads {
 public:
  // `ended` is called once, from one of the threads, when the kernel has ended the connection.
  RequestThreads(fuse_session* session, Releases& releases, std::function<void()> ended);
  ~RequestThreads();

 private:
  struct Roles;

  void add_thread(const Locked<Roles>& roles);
  void serve();
  void await_turn(Locked<Roles>& roles);
  bool receive(fuse_buf& buffer);
  [[nodiscard]] bool await_request(int timeout_ms) const;

  fuse_session* session_;
  Releases& releases_;
  std::function<void()> ended_;
  UniqueFd stop_;
  std::atomic<bool> stopping_ = false;
  struct Roles {
    bool listening = false;
    bool standing_by = false;
    uint64_t requests = 0;
    // Those that are not answering a request.
    size_t free = 0;
    std::vector<std::jthread> threads;
  };
  Synchronized<Roles> roles_;
  std::condition_variable wanted_;
};

}  // namespace cistern::fs
