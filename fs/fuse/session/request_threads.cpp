#include "fs/fuse/session/request_threads.hpp"

#include <fcntl.h>

#include "transport/base/time.hpp"

namespace cistern::fs {
namespace {

constexpr size_t kMaxThreads = Ledger::kBuffers;
// With a second, a request is taken while the first is answering one.
constexpr size_t kMaxListeners = 2;
// Short requests gain nothing from more threads at once, and each takes memory.
constexpr size_t kMaxAwakeOnACore = 4;

constexpr Duration kListenerSpin = 200us;
// While the loop and the threads behind it have requests to answer, they need the cores more.
constexpr Duration kModestSpin = 30us;
constexpr Duration kStandbyInterval = 2ms;

// A small write goes to the page cache sooner than another thread wakes.
bool takes_long(const Request& request) {
  constexpr size_t kLongWrite = 64 << 10U;
  const uint32_t opcode = request.header().opcode;
  return opcode == FUSE_READ || (opcode == FUSE_WRITE && request.bytes.size() > kLongWrite);
}

}  // namespace

RequestThreads::RequestThreads(fuse_session* session, Loop& loop, Ledger& ledger, Releases& releases,
                               const std::atomic<size_t>& deferred,
                               std::function<void(const Request&)> answer, std::function<void()> ended)
    : session_(session),
      loop_(loop),
      ledger_(ledger),
      releases_(releases),
      deferred_(deferred),
      answer_(std::move(answer)),
      ended_(std::move(ended)),
      poll_(::fuse_session_fd(session)) {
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
  poll_.stop();
  const auto ending = std::move(roles_.lock()->threads);
}

void RequestThreads::add_thread(const Locked<Roles>& roles) {
  if (stopping_ || roles->threads.size() == kMaxThreads) return;
  try {
    roles->threads.emplace_back([this, number = roles->threads.size()] { serve(number); });
    ++roles->asleep;
  } catch (const std::system_error&) {
    // The job's limit on processes is shared with its programs.
    if (roles->threads.empty()) throw;
  }
}

void RequestThreads::serve(size_t number) {
  const std::span<char> buffer = ledger_.claim_buffer(number);
  while (!stopping_) {
    sleep();
    for (Heard heard = Heard::kAwake; heard != Heard::kNothing && !stopping_;)
      heard = answer_next(buffer, heard) ? Heard::kAwake : listen();
  }
}

void RequestThreads::sleep() {
  auto roles = roles_.lock();
  while (!stopping_ && !std::exchange(roles->called, false)) {
    if (roles->standing_by || roles->waiting_in_kernel > 0) {
      wanted_.wait(roles.native());
      continue;
    }
    const uint64_t before = roles->requests;
    roles->standing_by = true;
    const bool is_due = wanted_.wait_for(roles.native(), kStandbyInterval) == std::cv_status::timeout;
    roles->standing_by = false;
    const bool has_free_core = roles->awake() < cores_;
    if (is_due && roles->listening == 0 &&
        (roles->requests == before || (has_free_core && poll_.has_request())))
      break;
  }
  --roles->asleep;
}

bool RequestThreads::answer_next(std::span<char> buffer, Heard heard) {
  const Releases::Ticket ticket = releases_.begin();
  const ssize_t size = ::read(::fuse_session_fd(session_), buffer.data(), buffer.size());
  // ENOENT is for a request that was withdrawn just then.
  const bool has_ended = size <= 0 && errno != EAGAIN && errno != EINTR && errno != ENOENT;
  if (heard == Heard::kInKernel) poll_.rearm();
  const Request request{buffer.first(std::max<ssize_t>(size, 0))};
  const bool releases = size > 0 && request.header().opcode == FUSE_RELEASE;
  if (!releases) releases_.finish(ticket);
  if (has_ended && !stopping_.exchange(true)) ended_();
  if (size <= 0) return false;
  const bool is_long = takes_long(request);
  if (is_long) ++long_requests_;
  const bool has_stand_in = find_stand_in(is_long);
  std::optional<Loop::Borrower> borrower;
  if (!is_long && has_stand_in) borrower.emplace(loop_);
  answer_(request);
  if (is_long) --long_requests_;
  if (releases) releases_.finish(ticket);
  return true;
}

bool RequestThreads::find_stand_in(bool is_long) {
  const bool may_spin = spinner_.pays_at(Clock::now());
  auto roles = roles_.lock();
  ++roles->requests;
  const bool at_once = is_long || (!may_spin && roles->awake() < kMaxAwakeOnACore * cores_);
  if (roles->listening > 0 || (roles->standing_by && !at_once)) return true;
  roles->called = roles->called || at_once;
  if (roles->asleep == 0) add_thread(roles);
  const bool has_one = roles->asleep > 0;
  roles.unlock();
  wanted_.notify_one();
  return has_one;
}

RequestThreads::Heard RequestThreads::listen() {
  auto roles = roles_.lock();
  const uint64_t before = roles->requests;
  Heard heard = Heard::kNothing;
  const bool is_modest = deferred_ > 0;
  const size_t most_awake = is_modest && long_requests_ == 0 ? 1 : kMaxListeners;
  const bool may_spin = spinner_.pays_at(Clock::now());
  if (!may_spin || roles->listening < most_awake) {
    ++roles->listening;
    roles.unlock();
    for (const Instant end = Clock::now() + (is_modest ? kModestSpin : kListenerSpin);
         heard == Heard::kNothing && Clock::now() < end && spinner_.spin();)
      heard = poll_.has_request() ? Heard::kAwake : Heard::kNothing;
    roles.relock();
    // While others take requests and soon come back, the kernel would wake this one for each.
    const bool is_needed = roles->waiting_in_kernel == 0 && (roles->requests == before || long_requests_ > 0);
    if (heard == Heard::kNothing && (!may_spin || is_needed)) {
      ++roles->waiting_in_kernel;
      roles.unlock();
      poll_.wait();
      roles.relock();
      --roles->waiting_in_kernel;
      heard = Heard::kInKernel;
    }
    --roles->listening;
  }
  if (heard == Heard::kNothing) ++roles->asleep;
  return heard;
}

}  // namespace cistern::fs
