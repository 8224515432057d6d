#pragma once

#include "transport/base/unique_fd.hpp"

namespace cistern::fs {

// Waits for requests on the FUSE device. However many threads wait, a request wakes one. Thread-safe.
class RequestPoll {
 public:
  explicit RequestPoll(int device);

  [[nodiscard]] bool has_request() const;
  // No other thread is woken until this one has read from the device and called `rearm`.
  void wait();
  void rearm();
  // Ends all waits, now and later.
  void stop();

 private:
  const int device_;
  UniqueFd stop_;
  UniqueFd epoll_;
};

}  // namespace cistern::fs
