#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <thread>
#include <vector>

#include "fs/fuse/session/releases.hpp"
#include "fs/fuse/session/request.hpp"
#include "fs/fuse/session/request_poll.hpp"
#include "fs/ledger/ledger.hpp"
#include "transport/async/loop.hpp"
#include "transport/base/spinner.hpp"
#include "transport/base/synchronized.hpp"

namespace cistern::fs {

// The threads that read and answer the kernel's requests.
//
// Waking a thread costs more than most requests do. So a thread answers what it reads, with the loop if need
// be, goes on to the next request, and listens briefly if there is none. Several may read at once, since that
// is when a write's bytes are copied. A sleeping thread is called only if a read or a large write would leave
// nobody listening. One of the sleepers stands by: it joins in if requests queue while cores are free, or if
// the others are all held up, as by a frozen disk.
//
// While programs compute on the cores, nothing stays awake and all idle threads wait in the kernel. Then a
// request costs one wake-up, and nobody has to be called or to stand by.
class RequestThreads {
 public:
  // `deferred` counts the requests that were left to the loop. `ended` is called once, from one of the
  // threads, when the kernel has ended the connection.
  RequestThreads(fuse_session* session, Loop& loop, Ledger& ledger, Releases& releases,
                 const std::atomic<size_t>& deferred, std::function<void(const Request&)> answer,
                 std::function<void()> ended);
  ~RequestThreads();

 private:
  struct Roles {
    size_t listening = 0;
    // Those of them that do not spin.
    size_t waiting_in_kernel = 0;
    size_t asleep = 0;
    bool standing_by = false;
    // A sleeper is to join in at once.
    bool called = false;
    uint64_t requests = 0;
    std::vector<std::jthread> threads;

    [[nodiscard]] size_t awake() const { return threads.size() - asleep; }
  };

  enum class Heard { kNothing, kAwake, kInKernel };

  void serve(size_t number);
  void sleep();
  // Returns whether there has been a request.
  bool answer_next(std::span<char> buffer, Heard heard);
  Heard listen();
  // Returns false if no thread could be had.
  bool find_stand_in(bool is_long);
  void add_thread(const Locked<Roles>& roles);

  fuse_session* session_;
  Loop& loop_;
  Ledger& ledger_;
  Releases& releases_;
  const std::atomic<size_t>& deferred_;
  std::function<void(const Request&)> answer_;
  std::function<void()> ended_;
  const size_t cores_ = std::thread::hardware_concurrency();
  RequestPoll poll_;
  std::atomic<bool> stopping_ = false;
  // Reads and large writes that are being answered.
  std::atomic<size_t> long_requests_ = 0;
  Spinner spinner_;
  Synchronized<Roles> roles_;
  std::condition_variable wanted_;
};

}  // namespace cistern::fs
