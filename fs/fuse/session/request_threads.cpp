#include "fs/fuse/session/request_threads.hpp"

#include <fcntl.h>

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <array>

#include "transport/base/time.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kThreads = 8;
constexpr Duration kListenerSpin = 200us;
constexpr Duration kStandbyInterval = 2ms;

bool is_release(const fuse_buf& request) { return libfuse::header_of(request).opcode == FUSE_RELEASE; }

bool touches_the_disk(const fuse_buf& request) {
  const uint32_t opcode = libfuse::header_of(request).opcode;
  return opcode == FUSE_READ || opcode == FUSE_WRITE;
}

}  // namespace

RequestThreads::RequestThreads(fuse_session* session, Releases& releases, std::function<void()> ended)
    : session_(session), releases_(releases), ended_(std::move(ended)), stop_(::eventfd(0, EFD_CLOEXEC)) {
  const int device = ::fuse_session_fd(session);
  ::fcntl(device, F_SETFL, ::fcntl(device, F_GETFL) | O_NONBLOCK);
  for (size_t count = 0; count < kThreads; ++count) threads_.emplace_back([this] { serve(); });
}

RequestThreads::~RequestThreads() {
  {
    const auto roles = roles_.lock();
    stopping_ = true;
  }
  wanted_.notify_all();
  ::eventfd_write(stop_.get(), 1);
}

void RequestThreads::serve() {
  fuse_buf buffer{};
  for (;;) {
    auto roles = roles_.lock();
    await_turn(roles);
    if (stopping_) break;
    roles->listening = true;
    roles.unlock();
    if (!receive(buffer)) {
      if (!stopping_.exchange(true)) ended_();
      break;
    }
    roles.relock();
    roles->listening = false;
    ++roles->requests;
    const bool watched = roles->standing_by;
    roles.unlock();
    if (!watched || (touches_the_disk(buffer) && await_request(0))) wanted_.notify_one();
    libfuse::process(session_, buffer);
    if (is_release(buffer)) releases_.finish();
  }
  std::free(buffer.mem);
}

void RequestThreads::await_turn(Locked<Roles>& roles) {
  for (uint64_t seen = 0; roles->listening && !stopping_;) {
    if (roles->standing_by || std::exchange(seen, roles->requests) == roles->requests) {
      wanted_.wait(roles.native());
      continue;
    }
    roles->standing_by = true;
    wanted_.wait_for(roles.native(), kStandbyInterval);
    roles->standing_by = false;
  }
}

bool RequestThreads::receive(fuse_buf& buffer) {
  const Instant began = Clock::now();
  while (!stopping_) {
    releases_.begin_read();
    const int size = ::fuse_session_receive_buf(session_, &buffer);
    releases_.end_read(size > 0 && is_release(buffer));
    if (size > 0) return true;
    if (size != -EAGAIN && size != -EINTR) return false;
    if (Clock::now() - began < kListenerSpin) {
      ::sched_yield();
    } else {
      std::ignore = await_request(-1);
    }
  }
  return false;
}

bool RequestThreads::await_request(int timeout_ms) const {
  std::array<pollfd, 2> sources{{{::fuse_session_fd(session_), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  return ::poll(sources.data(), sources.size(), timeout_ms) > 0;
}

}  // namespace cistern::fs
