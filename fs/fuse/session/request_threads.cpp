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
// With a second, a request is taken while the first is answering one.
constexpr size_t kMaxListeners = 2;

constexpr Duration kListenerSpin = 200us;
// While the loop and the threads behind it have requests to answer, they need the cores more.
constexpr Duration kModestSpin = 30us;
constexpr Duration kStandbyInterval = 2ms;

bool is_release(const fuse_buf& request) { return libfuse::header_of(request).opcode == FUSE_RELEASE; }

// A small write goes to the page cache sooner than another thread wakes.
bool takes_long(const fuse_buf& request) {
  constexpr size_t kLongWrite = 64 << 10U;
  const uint32_t opcode = libfuse::header_of(request).opcode;
  return opcode == FUSE_READ || (opcode == FUSE_WRITE && request.size > kLongWrite);
}

}  // namespace

RequestThreads::RequestThreads(fuse_session* session, Releases& releases, const std::atomic<size_t>& deferred,
                               std::function<void()> ended)
    : session_(session),
      releases_(releases),
      deferred_(deferred),
      ended_(std::move(ended)),
      stop_(::eventfd(0, EFD_CLOEXEC)) {
  const int device = ::fuse_session_fd(session);
  ::fcntl(device, F_SETFL, ::fcntl(device, F_GETFL) | O_NONBLOCK);
  const auto roles = roles_.lock();
  roles->called = true;
  add_thread(roles);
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
    ++roles->asleep;
  } catch (const std::system_error&) {
    // The job's limit on processes is shared with its programs.
    if (roles->threads.empty()) throw;
  }
}

void RequestThreads::serve() {
  fuse_buf buffer{};
  while (!stopping_) {
    sleep();
    while (!stopping_ && (answer_next(buffer) || listen())) continue;
  }
  std::free(buffer.mem);
}

void RequestThreads::sleep() {
  auto roles = roles_.lock();
  while (!stopping_ && !std::exchange(roles->called, false)) {
    if (roles->standing_by || roles->waits_in_kernel) {
      wanted_.wait(roles.native());
      continue;
    }
    const uint64_t before = roles->requests;
    roles->standing_by = true;
    const bool is_due = wanted_.wait_for(roles.native(), kStandbyInterval) == std::cv_status::timeout;
    roles->standing_by = false;
    const bool has_free_core = roles->threads.size() - roles->asleep < cores_;
    if (is_due && roles->listening == 0 && (roles->requests == before || (has_free_core && await_request(0))))
      break;
  }
  --roles->asleep;
}

bool RequestThreads::answer_next(fuse_buf& buffer) {
  const Releases::Ticket ticket = releases_.begin();
  const int size = ::fuse_session_receive_buf(session_, &buffer);
  const bool releases = size > 0 && is_release(buffer);
  if (!releases) releases_.finish(ticket);
  if (size <= 0) {
    if (size != -EAGAIN && size != -EINTR && !stopping_.exchange(true)) ended_();
    return false;
  }
  const bool is_long = takes_long(buffer);
  if (is_long) ++long_requests_;
  find_stand_in(is_long);
  libfuse::process(session_, buffer);
  if (is_long) --long_requests_;
  if (releases) releases_.finish(ticket);
  return true;
}

void RequestThreads::find_stand_in(bool holds_others_up) {
  auto roles = roles_.lock();
  ++roles->requests;
  if (roles->listening > 0 || (roles->standing_by && !holds_others_up)) return;
  roles->called = roles->called || holds_others_up;
  if (roles->asleep == 0) add_thread(roles);
  roles.unlock();
  wanted_.notify_one();
}

bool RequestThreads::listen() {
  auto roles = roles_.lock();
  const uint64_t before = roles->requests;
  bool is_asked = false;
  const bool is_modest = deferred_ > 0;
  if (roles->listening < (is_modest && long_requests_ == 0 ? 1 : kMaxListeners)) {
    ++roles->listening;
    roles.unlock();
    for (const Instant end = Clock::now() + (is_modest ? kModestSpin : kListenerSpin);
         !is_asked && Clock::now() < end;) {
      ::sched_yield();
      is_asked = await_request(0);
    }
    roles.relock();
    // While others take requests and soon come back, the kernel would wake this one for each.
    const bool is_needed = roles->requests == before || long_requests_ > 0;
    if (!is_asked && is_needed && !roles->waits_in_kernel) {
      roles->waits_in_kernel = true;
      roles.unlock();
      std::ignore = await_request(-1);
      roles.relock();
      roles->waits_in_kernel = false;
      is_asked = true;
    }
    --roles->listening;
  }
  if (!is_asked) ++roles->asleep;
  return is_asked;
}

bool RequestThreads::await_request(int timeout_ms) const {
  std::array<pollfd, 2> sources{{{::fuse_session_fd(session_), POLLIN, 0}, {stop_.get(), POLLIN, 0}}};
  return ::poll(sources.data(), sources.size(), timeout_ms) > 0;
}

}  // namespace cistern::fs
