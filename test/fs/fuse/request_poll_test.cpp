#include "fs/fuse/session/request_poll.hpp"

#include <sys/eventfd.h>

#include <semaphore>
#include <thread>

#include "test/catch.hpp"
#include "transport/base/time.hpp"

namespace cistern::fs {
namespace {

TEST_CASE("a request wakes one thread, and one that came with it the next, although the first is held up") {
  const UniqueFd device(::eventfd(0, EFD_SEMAPHORE | EFD_NONBLOCK));
  RequestPoll poll(device.get());
  std::counting_semaphore<3> woken(0);
  std::vector<std::jthread> threads;
  threads.reserve(3);
  for (int thread = 0; thread < 3; ++thread) {
    threads.emplace_back([&] {
      poll.wait();
      woken.release();
    });
  }
  CHECK_FALSE(poll.has_request());
  ::eventfd_write(device.get(), 2);
  for (int request = 0; request < 2; ++request) {
    CHECK(woken.try_acquire_for(30s));
    CHECK_FALSE(woken.try_acquire_for(50ms));
    CHECK(poll.has_request());
    eventfd_t taken = 0;
    ::eventfd_read(device.get(), &taken);
    poll.rearm();
  }
  CHECK_FALSE(woken.try_acquire_for(50ms));
  poll.stop();
  CHECK(woken.try_acquire_for(30s));
}

}  // namespace
}  // namespace cistern::fs
