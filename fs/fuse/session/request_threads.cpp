#include "fs/fuse/session/request_threads.hpp"

#include <fcntl.h>

#include <poll.h>
#include <sched.h>
#include <sys/eventfd.h>

#include <array>

#include "transport/base/time.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kMaxThreads = 512;
constexpr Duration kListenerSpin = 200us;
constexpr Duration kStandbyInterval = 2ms;

bool is_release(const fuse_buf& request) { return libfuse::header_of(request).opcode == FUSE_RELEASE; }

// A small write goes to the page cache sooner than another thread wakes.
bool takes_long(const fuse_buf& request) {
  constexpr size_t kLongWrite = 64 << 10U;
  const uint32_t opcode = libfuse::header_of(request).opcode;
  return opcode == FUSE_READ || (opcode == FUSE_WRITE && request.size > kLongWrite);
}

}  // namespace

RequestThreads::RequestThreads(fuse_session* session, Releases& releases, std::function<void()> ended)
    : session_(session), releases_(releases), ended_(std::move(ended)), stop_(::eventfd(0, EFD_CLOEXEC)) {
  const int device = ::fuse_session_fd(session);
  ::fcntl(device, F_SETFL, ::fcntl(device, F_GETFL) | O_NONBLOCK);
  add_thread(roles_.lock());
}

RequestThreads::~RequestThreads() {
  {
    const auto roles = roles_.lock();
    stopping_ = true;
  }
  wanted_.notify_all();
  ::eventfd_write(stop_.get(), 1);
  const auto ending = std::move(roles_.lock()->threads);
}

void RequestThreads::add_thread(const Locked<Roles>& roles) {
  if (stopping_ || roles->threads.size() == kMaxThreads) return;
  try {
    roles->threads.emplace_back([this] { serve(); });
    ++roles->free;
  } catch (const std::system_error&) {
    // The job's limit on processes is shared with its programs.
    if (roles->threads.empty()) throw;
  }
}

void RequestThreads::serve() {
  fuse_buf buffer{};
  for (bool was_busy = false;; was_busy = true) {
    auto roles = roles_.lock();
    if (was_busy) ++roles->free;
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
    if (--roles->free == 0) add_thread(roles);
    const bool watched = roles->standing_by;
    roles.unlock();
    if (!watched || (takes_long(buffer) && await_request(0))) wanted_.notify_one();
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
