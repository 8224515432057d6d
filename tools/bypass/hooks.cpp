// The functions of the C library that `cistern run --bypass` replaces. All others go through the mount.

#include <sys/mman.h>

#include <climits>

#include "tools/bypass/descriptor.hpp"
#include "tools/bypass/next_calls.hpp"

namespace cistern::bypass {
namespace {

// For less, the calls that prove a read safe cost more than the kernel's own cache of the mount loses.
constexpr size_t kSmallestRead = 32 << 10U;

// `offset` is null for the descriptor's own.
template <class ThroughMount>
ssize_t read_parts(int fd, std::span<const iovec> parts, const off_t* offset,
                   const ThroughMount& through_mount) {
  Descriptor* const descriptor = Descriptor::at(fd);
  size_t length = 0;
  for (const iovec& part : parts) length += part.iov_len;
  if (descriptor == nullptr || length < kSmallestRead) return through_mount();
  {
    const KeptErrno kept;
    const auto count = descriptor->with_cached_file(
        fd, length, [&](const CachedFile& cached) { return cached.read(fd, parts, length, offset); });
    if (count) return *count;
  }
  const ssize_t count = through_mount();
  if (count > 0) descriptor->note_through_mount(count);
  return count;
}

std::span<const iovec> parts_of(const iovec* parts, int count) {
  return {parts, parts != nullptr && count > 0 && count <= IOV_MAX ? static_cast<size_t>(count) : 0};
}

// Nothing is stored in the file through it. Code stays in the mount, where debuggers find its name.
bool only_reads_file(int protection, int flags) {
  const bool is_private = (flags & MAP_TYPE) == MAP_PRIVATE;
  return (flags & MAP_ANONYMOUS) == 0 && (protection & PROT_EXEC) == 0 &&
         (is_private || (protection & PROT_WRITE) == 0);
}

}  // namespace

#pragma GCC visibility push(default)
extern "C" {

ssize_t read(int fd, void* buffer, size_t count) {
  const iovec part{buffer, count};
  return read_parts(fd, {&part, 1}, nullptr, [&] { return next.read(fd, buffer, count); });
}

ssize_t pread(int fd, void* buffer, size_t count, off_t offset) {
  const iovec part{buffer, count};
  return read_parts(fd, {&part, 1}, &offset, [&] { return next.pread(fd, buffer, count, offset); });
}

ssize_t readv(int fd, const iovec* parts, int count) {
  return read_parts(fd, parts_of(parts, count), nullptr, [&] { return next.readv(fd, parts, count); });
}

ssize_t preadv(int fd, const iovec* parts, int count, off_t offset) {
  return read_parts(fd, parts_of(parts, count), &offset,
                    [&] { return next.preadv(fd, parts, count, offset); });
}

ssize_t preadv2(int fd, const iovec* parts, int count, off_t offset, int flags) {
  return read_parts(fd, parts_of(parts, flags == 0 ? count : 0), offset == -1 ? nullptr : &offset,
                    [&] { return next.preadv2(fd, parts, count, offset, flags); });
}

void* mmap(void* address, size_t length, int protection, int flags, int fd, off_t offset) noexcept {
  if (Descriptor* const descriptor = only_reads_file(protection, flags) ? Descriptor::at(fd) : nullptr) {
    const KeptErrno kept;
    const auto mapping = descriptor->with_cached_file(fd, length, [&](const CachedFile& cached) {
      return cached.map(address, length, protection, flags, offset);
    });
    if (mapping) return *mapping;
  }
  return next.mmap(address, length, protection, flags, fd, offset);
}

int close(int fd) {
  if (Descriptor* const descriptor = Descriptor::at(fd)) {
    const KeptErrno kept;
    descriptor->note_closing();
  }
  return next.close(fd);
}

static_assert(sizeof(off_t) == sizeof(off64_t));
[[gnu::alias("pread")]] ssize_t pread64(int, void*, size_t, off64_t);
[[gnu::alias("preadv")]] ssize_t preadv64(int, const iovec*, int, off64_t);
[[gnu::alias("preadv2")]] ssize_t preadv64v2(int, const iovec*, int, off64_t, int);
[[gnu::alias("mmap")]] void* mmap64(void*, size_t, int, int, int, off64_t) noexcept;

}  // extern "C"
#pragma GCC visibility pop

}  // namespace cistern::bypass
