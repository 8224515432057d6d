#include "fs/fuse/session/request_poll.hpp"

#include <poll.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>

#include <system_error>

namespace cistern::fs {
namespace {

void watch_for(const UniqueFd& epoll, int operation, int fd, uint32_t events) {
  epoll_event event{.events = events};
  if (::epoll_ctl(epoll.get(), operation, fd, &event) != 0)
    throw std::system_error(errno, std::generic_category(), "can't wait for the kernel's requests");
}

}  // namespace

RequestPoll::RequestPoll(int device)
    : device_(device), stop_(::eventfd(0, EFD_CLOEXEC)), epoll_(::epoll_create1(EPOLL_CLOEXEC)) {
  watch_for(epoll_, EPOLL_CTL_ADD, stop_.get(), EPOLLIN);
  watch_for(epoll_, EPOLL_CTL_ADD, device_, EPOLLIN | EPOLLONESHOT);
}

bool RequestPoll::has_request() const {
  pollfd device{device_, POLLIN, 0};
  return ::poll(&device, 1, 0) > 0;
}

void RequestPoll::wait() {
  epoll_event event{};
  ::epoll_wait(epoll_.get(), &event, 1, -1);
}

void RequestPoll::rearm() { watch_for(epoll_, EPOLL_CTL_MOD, device_, EPOLLIN | EPOLLONESHOT); }

void RequestPoll::stop() { ::eventfd_write(stop_.get(), 1); }

}  // namespace cistern::fs
