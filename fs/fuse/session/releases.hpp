#pragma once

#include <poll.h>

#include <array>
#include <atomic>
#include <thread>

#include "fs/layer.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {

// Follows RELEASE requests from the kernel's queue to their end, since `close` does not. Thread-safe.
class Releases {
 public:
  using Ticket = size_t;

  // Before each read of the device.
  Ticket begin() {
    const Ticket ticket = counted_in_;
    ++unfinished_.at(ticket);
    return ticket;
  }
  // Once that has given something else, or the RELEASE has been answered.
  void finish(Ticket ticket) { --unfinished_.at(ticket); }

  // Returns once those queued so far are finished, or after a while if requests never stop coming.
  void catch_up(int device) {
    const Instant deadline = Clock::now() + 100ms;
    const auto wait_while = [&](auto condition) {
      while (condition() && Clock::now() < deadline) std::this_thread::sleep_for(20us);
    };
    pollfd queue{device, POLLIN, 0};
    wait_while([&] { return ::poll(&queue, 1, 0) > 0; });
    for (const Ticket ticket : {0, 1}) {
      counted_in_ = 1 - ticket;
      wait_while([&] { return unfinished_.at(ticket) > 0; });
    }
  }

 private:
  // Two counts, so that one can fall to zero while new reads go to the other.
  std::array<std::atomic<size_t>, 2> unfinished_{};
  std::atomic<Ticket> counted_in_ = 0;
};

}  // namespace cistern::fs
