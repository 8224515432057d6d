#include "tools/bypass/next_calls.hpp"

#include <dlfcn.h>

// Before glibc 2.34 it is in libdl, which not every program has.
#pragma weak dlsym

namespace cistern::bypass {
namespace {

template <class Function>
void find_next(Function*& call, const char* name) {
  if (void* const found = ::dlsym(RTLD_NEXT, name)) call = reinterpret_cast<Function*>(found);
}

[[gnu::constructor]] void find_next_calls() {
  if (&::dlsym == nullptr) return;
  find_next(next.read, "read");
  find_next(next.pread, "pread");
  find_next(next.readv, "readv");
  find_next(next.preadv, "preadv");
  find_next(next.preadv2, "preadv2");
  find_next(next.mmap, "mmap");
  find_next(next.close, "close");
}

}  // namespace

// Until the next library's have been found.
constinit NextCalls next{
    .read = [](int fd, void* buffer, size_t count) { return ::syscall(SYS_read, fd, buffer, count); },
    .pread = [](int fd, void* buffer, size_t count,
                off_t offset) { return ::syscall(SYS_pread64, fd, buffer, count, offset); },
    .readv = [](int fd, const iovec* parts, int count) { return ::syscall(SYS_readv, fd, parts, count); },
    .preadv = [](int fd, const iovec* parts, int count,
                 off_t offset) { return ::syscall(SYS_preadv, fd, parts, count, offset, 0); },
    .preadv2 = [](int fd, const iovec* parts, int count, off_t offset,
                  int flags) { return ::syscall(SYS_preadv2, fd, parts, count, offset, 0, flags); },
    .mmap = map_own,
    .close = [](int fd) { return static_cast<int>(::syscall(SYS_close, fd)); }};

}  // namespace cistern::bypass
