#pragma once

#include <poll.h>

#include <atomic>
#include <thread>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Follows RELEASE requests from the kernel's queue to their end, since `close` does not. Thread-safe.
class Releases {
 public:
  // Around each read of the device, by one thread at a time.
  void begin_read() { ++read_edges_; }
  void end_read(bool got_release) {
    if (got_release) ++unfinished_;
    ++read_edges_;
  }
  void finish() { --unfinished_; }

  // Returns once those queued so far are finished, or after a while if requests never stop coming.
  void catch_up(int device) const {
    const Instant deadline = Clock::now() + 100ms;
    const auto wait_while = [&](auto condition) {
      while (condition() && Clock::now() < deadline) std::this_thread::sleep_for(20us);
    };
    pollfd queue{device, POLLIN, 0};
    wait_while([&] { return ::poll(&queue, 1, 0) > 0; });
    wait_while([&, edges = read_edges_.load()] { return edges % 2 == 1 && read_edges_ == edges; });
    wait_while([&] { return unfinished_ > 0; });
  }

 private:
  std::atomic<uint64_t> read_edges_ = 0;
  std::atomic<size_t> unfinished_ = 0;
};

}  // namespace cistern::fs
