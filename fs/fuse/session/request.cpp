#include "fs/fuse/session/request.hpp"

#include <optional>

#if defined(__SANITIZE_ADDRESS__) && __has_include(<sanitizer/lsan_interface.h>)
#include <sanitizer/lsan_interface.h>
#define CISTERN_CHECKS_LEAKS
#endif

namespace cistern::fs {
namespace {

constexpr uint64_t kInterruptBit = 1;

bool reply(int device, uint64_t unique, int error) {
  const fuse_out_header header{sizeof(fuse_out_header), -error, unique};
  return ::write(device, &header, sizeof header) > 0;
}

}  // namespace

thread_local const Request* Request::current = nullptr;

void Request::process(fuse_session* session) const {
  // A libfuse 3.18 built against a C library without statx, as conda-forge's is, never answers that request,
  // and its caller hangs. After ENOSYS the kernel uses GETATTR.
  constexpr uint32_t kStatx = 52;
  if (header().opcode == kStatx) return refuse(::fuse_session_fd(session), ENOSYS);
  const fuse_buf buffer{.size = bytes.size(), .mem = const_cast<char*>(bytes.data())};
#ifdef CISTERN_CHECKS_LEAKS
  // libfuse keeps an interrupt that has come too late until the next request, and never frees the last.
  std::optional<__lsan::ScopedDisabler> unchecked;
  if (header().opcode == FUSE_INTERRUPT) unchecked.emplace();
#endif
  current = this;
  ::fuse_session_process_buf(session, &buffer);
  current = nullptr;
}

void Request::refuse(int device, int error) const { reply(device, header().unique, error); }

// An empty reply to a request's interrupt changes nothing, and gives ENOENT once the request has ended.
bool Request::is_unanswered(fuse_session* session) const {
  const fuse_in_header own = header();
  return own.unique != 0 && own.opcode != FUSE_INTERRUPT &&
         reply(::fuse_session_fd(session), own.unique | kInterruptBit, 0);
}

void Request::ask_for_interrupt(fuse_session* session) const {
  reply(::fuse_session_fd(session), header().unique | kInterruptBit, EAGAIN);
}

}  // namespace cistern::fs
