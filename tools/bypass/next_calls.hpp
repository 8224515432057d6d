#pragma once

#include <sys/syscall.h>
#include <sys/uio.h>
#include <unistd.h>
#include <cerrno>

namespace cistern::bypass {

// The calls that this library stands in front of, as the next library has them.
//
// Those may run before any constructor and in signal handlers. So nothing in this library allocates, takes a
// lock or throws, and for its own needs it makes system calls, which no other library intercepts.
struct NextCalls {
  ssize_t (*read)(int, void*, size_t);
  ssize_t (*pread)(int, void*, size_t, off_t);
  ssize_t (*readv)(int, const iovec*, int);
  ssize_t (*preadv)(int, const iovec*, int, off_t);
  ssize_t (*preadv2)(int, const iovec*, int, off_t, int);
  void* (*mmap)(void*, size_t, int, int, int, off_t);
  int (*close)(int);
};
extern NextCalls next;

inline off_t seek(int fd, off_t offset, int whence) { return ::syscall(SYS_lseek, fd, offset, whence); }
inline void close_own(int fd) { ::syscall(SYS_close, fd); }
inline void* map_own(void* address, size_t length, int protection, int flags, int fd, off_t offset) {
  return reinterpret_cast<void*>(::syscall(SYS_mmap, address, length, protection, flags, fd, offset));
}

// Keeps the library's own failures from the program.
class KeptErrno {
 public:
  KeptErrno() = default;
  KeptErrno(const KeptErrno&) = delete;
  ~KeptErrno() { errno = code_; }

 private:
  int code_ = errno;
};

}  // namespace cistern::bypass
